package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"

	"berth/agent/api"
)

// BackupWithData returns the node's store and its claims' data as a tar, and about how large that is.
// Reading it ends with io.EOF only if it is whole.
func (c *Client) BackupWithData(ctx context.Context) (content io.ReadCloser, size int64, err error) {
	sent, err := http.NewRequestWithContext(ctx, http.MethodGet, request{path: api.DataBackupPath}.url(), nil)
	if err != nil {
		return nil, 0, err
	}
	response, err := c.do(sent)
	if err != nil {
		return nil, 0, err
	}
	size, _ = strconv.ParseInt(response.Header.Get(api.SizeEstimateHeader), 10, 64) // it is only for show
	return backupBody{response.Body, response}, size, nil
}

type backupBody struct {
	io.ReadCloser
	response *http.Response
}

func (b backupBody) Read(data []byte) (int, error) {
	n, err := b.ReadCloser.Read(data)
	switch outcome := b.response.Trailer.Get(api.OutcomeTrailer); {
	case errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) && outcome == "":
		return n, fmt.Errorf("the agent went away: %w", io.ErrUnexpectedEOF)
	case errors.Is(err, io.EOF) && outcome != api.OutcomeComplete:
		return n, errors.New(outcome)
	}
	return n, err
}
