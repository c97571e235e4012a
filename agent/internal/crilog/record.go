// Package crilog writes and reads containers' logs in Kubernetes' format, and lays them out as the kubelet does.
//
// Each line of a file is a record: a time, a stream, a tag and the text. The tag F ends one of the container's lines,
// and P says that the line goes on.
//
//	2026-01-02T15:04:05.000000000Z stdout F listening on :8080
package crilog

import (
	"bytes"
	"time"
)

// Stream is where a container has written a line.
type Stream string

// The streams. A terminal has only Stdout.
const (
	Stdout Stream = "stdout"
	Stderr Stream = "stderr"
)

// MaxText is the most text in one record. A longer line is split.
const MaxText = 16 << 10

const (
	timeLayout   = "2006-01-02T15:04:05.000000000Z07:00"
	partial      = 'P'
	full         = 'F'
	prefixLength = len("2026-01-02T15:04:05.000000000Z stdout F ")
	// MaxRecord is the most bytes in one record.
	MaxRecord = prefixLength + MaxText + len("\n")
)

// Encode appends a record for each whole line of some output, and returns how much of the output that has used.
// It stops before records would pass limit bytes, but takes at least one. If ended is set, nothing follows the
// output, so an unfinished line is used too. A line may end in CR LF, as a terminal's does.
func Encode(records, output []byte, stream Stream, at time.Time, limit int, ended bool) (_ []byte, used int) {
	prefix := at.UTC().AppendFormat(make([]byte, 0, prefixLength), timeLayout)
	prefix = append(prefix, " "+stream+" "...)
	for used < len(output) {
		text, tag, length := nextLine(output[used:], ended)
		if length == 0 || used > 0 && len(records)+prefixLength+len(text)+1 > limit {
			break
		}
		records = append(records, prefix...)
		records = append(records, tag, ' ')
		records = append(records, text...)
		records = append(records, '\n')
		used += length
	}
	return records, used
}

// nextLine returns the text and tag of the first record of some output, and the length that it takes from it.
func nextLine(output []byte, ended bool) (text []byte, tag byte, length int) {
	window := output[:min(len(output), MaxText+len("\r\n"))]
	line, _, finished := bytes.Cut(window, []byte("\n"))
	text = bytes.TrimSuffix(line, []byte("\r"))
	switch {
	case finished && len(text) <= MaxText:
		return text, full, len(line) + 1
	case len(text) > MaxText || ended:
		text = output[:min(len(output), MaxText)]
		return text, partial, len(text)
	}
	return nil, 0, 0
}

// record is a line of a file, in its parts.
type record struct {
	time, text []byte
	partial    bool
}

// parse takes a line apart. It reports false for one that is no record, such as a power cut may leave.
func parse(line []byte) (r record, ok bool) {
	const timeLength, tagAt = prefixLength - len(" stdout F "), prefixLength - len("F ")
	if len(line) <= prefixLength || !bytes.HasPrefix(line[timeLength-1:], []byte("Z std")) {
		return r, false
	}
	r = record{time: line[:timeLength], text: line[prefixLength:], partial: line[tagAt] == partial}
	if r.partial {
		r.text = r.text[:len(r.text)-1]
	}
	return r, true
}
