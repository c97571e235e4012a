package daemon

import (
	"go.uber.org/zap"
	"go.uber.org/zap/buffer"
	"go.uber.org/zap/zapcore"

	"berth/specs"
)

// JournalEncoder writes a log entry as one line with its priority in front. The journal adds the time.
func JournalEncoder() zapcore.Encoder {
	return journalEncoder{zapcore.NewConsoleEncoder(zapcore.EncoderConfig{
		MessageKey:       "M",
		ConsoleSeparator: " ",
		EncodeDuration:   zapcore.StringDurationEncoder,
	})}
}

var journalPriorities = map[zapcore.Level]string{
	zap.DebugLevel: "<7>",
	zap.InfoLevel:  "<6>",
	zap.WarnLevel:  "<4>",
	zap.ErrorLevel: "<3>",
}

type journalEncoder struct{ zapcore.Encoder }

func (e journalEncoder) Clone() zapcore.Encoder { return journalEncoder{e.Encoder.Clone()} }

func (e journalEncoder) EncodeEntry(entry zapcore.Entry, fields []zapcore.Field) (*buffer.Buffer, error) {
	priority, known := journalPriorities[entry.Level]
	if !known {
		priority = "<2>"
	}
	entry.Message = priority + specs.Printable(entry.Message)
	return e.Encoder.EncodeEntry(entry, fields)
}
