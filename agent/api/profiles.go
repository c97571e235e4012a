package api

import (
	"net/http"
	"net/http/pprof"
)

const profilesPath = "/debug/pprof/"

// profileRoutes serves Go's profiles. Importing pprof also registers them with
// http.DefaultServeMux, which no server of berth's uses.
func profileRoutes() map[string]verbs {
	return map[string]verbs{
		profilesPath:             {"GET": profile(pprof.Index)},
		profilesPath + "cmdline": {"GET": profile(pprof.Cmdline)},
		profilesPath + "profile": {"GET": profile(pprof.Profile)},
		profilesPath + "symbol":  {"GET": profile(pprof.Symbol), "POST": profile(pprof.Symbol)},
		profilesPath + "trace":   {"GET": profile(pprof.Trace)},
	}
}

func profile(serve http.HandlerFunc) func(call) error {
	return func(c call) error {
		if c.TLS != nil {
			return forbidden("profiles are served on the agent's socket alone")
		}
		serve(c.ResponseWriter, c.Request)
		return nil
	}
}
