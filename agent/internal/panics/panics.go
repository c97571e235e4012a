// Package panics keeps a bug that one object triggers from ending the agent.
//
// That object is most likely in the store or the manifest folder, so it would end every agent that started.
package panics

import (
	"fmt"
	"runtime/debug"

	"go.uber.org/zap"
)

// Panic is a panic that has been recovered.
type Panic struct {
	// Value may quote a Secret, so it belongs in the log alone.
	Value string
	Stack []byte
}

// Catch returns nil unless work panics. work must release its locks with defer.
// A *Panic that is raised again keeps its first stack.
func Catch(work func()) (p *Panic) {
	defer func() {
		switch value := recover().(type) {
		case nil:
		case *Panic:
			p = value
		default:
			p = &Panic{fmt.Sprint(value), debug.Stack()}
		}
	}()
	work()
	return nil
}

// Log writes the panic with its stack.
func (p *Panic) Log(log *zap.Logger, fields ...zap.Field) {
	fields = append(fields, zap.String("panic", p.Value), zap.ByteString("stack", p.Stack))
	log.Error("recovered from a panic", fields...)
}
