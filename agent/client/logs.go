package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"time"

	"berth/specs"
)

// LogOptions says which part of which log to read.
type LogOptions struct {
	Container        string
	Follow, Previous bool
	// Tail is the number of last lines, or negative for all.
	Tail int64
	// Timestamps begins each line with its time.
	Timestamps bool
	// Since and SinceTime leave out older lines, unless they are zero. Since counts back by the node's clock.
	Since     time.Duration
	SinceTime time.Time
}

// Logs opens a container's log. Reading it ends with io.EOF only if it is whole.
func (c *Client) Logs(ctx context.Context, key specs.Key, options LogOptions) (io.ReadCloser, error) {
	r := objectRequest(http.MethodGet, key, "/log")
	r.query = url.Values{
		"container": {options.Container},
		"follow":    {fmt.Sprint(options.Follow)},
		"previous":  {fmt.Sprint(options.Previous)},
	}
	if options.Timestamps {
		r.query.Set("timestamps", "true")
	}
	if options.Since > 0 {
		r.query.Set("sinceSeconds", fmt.Sprint(int64(math.Ceil(options.Since.Seconds()))))
	}
	if !options.SinceTime.IsZero() {
		r.query.Set("sinceTime", options.SinceTime.Format(time.RFC3339Nano))
	}
	if options.Tail >= 0 {
		r.query.Set("tailLines", fmt.Sprint(options.Tail))
	}
	body, err := c.open(ctx, r)
	if err != nil {
		return nil, err
	}
	return logBody{body}, nil
}

type logBody struct{ io.ReadCloser }

func (b logBody) Read(data []byte) (int, error) {
	n, err := b.ReadCloser.Read(data)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return n, fmt.Errorf("the log broke off, because the agent has stopped or cannot read it: %w", err)
	}
	return n, err
}
