package specs

import (
	"errors"
	"reflect"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"
)

// CheckProtobuf refuses a message that would take too much memory or time to decode into the type of into. The
// generated code allocates a whole struct for two bytes, and has no limit of its own.
func CheckProtobuf(message []byte, into runtime.Object) error {
	c := protobufChecker{remaining: maxStoredEntries, fields: map[reflect.Type]protobufFields{}}
	return c.check(message, reflect.TypeOf(into))
}

type protobufFields map[protowire.Number]reflect.Type

type protobufChecker struct {
	remaining int // how many more entries of lists and maps are allowed
	fields    map[reflect.Type]protobufFields
}

// check looks at a value of a Go type. The value of a slice or a map is one entry.
func (c *protobufChecker) check(value []byte, t reflect.Type) error {
	switch {
	case t.Kind() == reflect.Pointer:
		return c.check(value, t.Elem())
	case t.Kind() == reflect.Map:
		c.remaining--
		return c.checkMessage(value, protobufFields{2: t.Elem()})
	case t.Kind() == reflect.Slice && (t.Elem().Kind() == reflect.Int32 || t.Elem().Kind() == reflect.Int64):
		c.remaining -= max(len(value), 1) // they may be packed
	case t.Kind() == reflect.Slice && !isScalar(t):
		c.remaining--
		return c.check(value, t.Elem())
	case t == reflect.TypeFor[resource.Quantity]() && isOversizedQuantity(value):
		return errors.New("a quantity must be one such as 500m or 2Gi")
	case t.Kind() == reflect.Struct:
		return c.checkMessage(value, c.fieldsOf(t))
	}
	return nil
}

func (c *protobufChecker) checkMessage(message []byte, fields protobufFields) error {
	for len(message) > 0 {
		number, wireType, length := protowire.ConsumeField(message)
		if length < 0 {
			return protowire.ParseError(length)
		}
		var value []byte
		if wireType == protowire.BytesType {
			_, _, tagLength := protowire.ConsumeTag(message)
			value, _ = protowire.ConsumeBytes(message[tagLength:])
		}
		message = message[length:]
		t, known := fields[number]
		if !known {
			continue
		}
		if err := c.check(value, t); err != nil {
			return err
		}
		if c.remaining < 0 {
			return errTooManyEntries
		}
	}
	return nil
}

// fieldsOf reads the numbers of a struct's fields from tags such as `protobuf:"bytes,2,rep,name=containers"`.
func (c *protobufChecker) fieldsOf(t reflect.Type) protobufFields {
	if fields, ok := c.fields[t]; ok {
		return fields
	}
	fields := protobufFields{}
	for declared := range t.Fields() {
		_, rest, _ := strings.Cut(declared.Tag.Get("protobuf"), ",")
		digits, _, _ := strings.Cut(rest, ",")
		if number, err := strconv.ParseInt(digits, 10, 32); err == nil {
			fields[protowire.Number(number)] = declared.Type
		}
	}
	c.fields[t] = fields
	return fields
}
