package api

import "berth/agent/internal/ingress/certs"

// AuthorityPath gives the certificate of the ingress's own authority, as PEM.
const AuthorityPath = "/berth/v1/ingress/authority"

func (s *server) authority(c call) error {
	authority, err := certs.OpenAuthority(s.Store)
	if err != nil {
		return err
	}
	c.ResponseWriter.Header().Set("Content-Type", "application/x-pem-file")
	_, _ = deadlineIO{c}.Write(authority.Root.Certificate) // the client may have gone
	return nil
}
