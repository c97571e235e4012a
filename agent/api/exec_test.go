package api_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"
	"k8s.io/apimachinery/pkg/util/remotecommand"

	"berth/agent/api"
)

const v4, v5 = remotecommand.StreamProtocolV4Name, remotecommand.StreamProtocolV5Name

func (s *server) exec(query, protocol string) (*websocket.Conn, api.Channels) {
	s.t.Helper()
	conn, _, err := websocket.Dial(s.t.Context(), "ws://berth"+pods+"/p/exec?"+query, &websocket.DialOptions{
		HTTPClient: &http.Client{Transport: s.client.Transport}, Subprotocols: []string{protocol},
	})
	s.must(err)
	return conn, api.NewChannels(s.t.Context(), conn)
}

func TestExec(t *testing.T) {
	withServer(t, func(s *server) {
		s.want("POST", pods, plain, bare, 201)
		const all, success = "stdin=1&stdout=1&stderr=1&", `"status":"Success"`
		large := strings.Repeat("x", 200_000)
		for _, test := range []struct {
			query, protocol            string
			send                       []string
			stdout, stderr, exitStatus string
		}{
			{all + "command=echo&command=a+b", v4, nil, "a b\n", "", success},
			{all + "command=warn&command=a", v5, nil, "", "a\n", success},
			{"command=echo&command=a", v5, nil, "", "", success},
			{all + "command=cat", v5, []string{"", "\x00a", "\x09?", "\x04{", "\xff", "\xff\x04", "\x00" + large, "\xff\x00"}, "a" + large, "", success},
			{all + "command=size&command=1&tty=1", v4, []string{"\x04" + `{"Width":80,"Height":24}`}, "80x24\n", "", success},
			{all + "command=exit&command=7", v5, []string{"\x00unread"}, "", "", `"reason":"NonZeroExitCode","details":{"causes":[{"reason":"ExitCode","message":"7"}]}`},
			{all + "command=missing", v5, nil, "", "", "executable file not found"},
		} {
			conn, channels := s.exec(test.query, test.protocol)
			go func() {
				for _, message := range test.send {
					_ = conn.Write(s.t.Context(), websocket.MessageBinary, []byte(message)) // the command may have ended
				}
			}()
			var got [api.Resize]strings.Builder
			end := channels.Receive(func(channel api.Channel, message io.Reader) error {
				_, err := io.Copy(&got[channel], message)
				return err
			})
			stdout, stderr, exitStatus := got[api.Stdout].String(), got[api.Stderr].String(), got[api.ExitStatus].String()
			if stdout != test.stdout || stderr != test.stderr || !strings.Contains(exitStatus, test.exitStatus) {
				t.Errorf("%s: got %.20q, %q, %s, and then %v", test.query, stdout, stderr, exitStatus, end)
			}
		}
	})
}

func TestAnExecIsRefusedWithAStatus(t *testing.T) {
	withServer(t, func(s *server) {
		s.want("GET", pods+"/p/exec?command=true", "", "", 404)
		s.want("POST", pods, plain, bare, 201)
		s.want("GET", pods+"/p/exec", "", "", 400, "at least one command")
		s.want("GET", pods+"/p/exec?command=true&container=z", "", "", 400, "choose one of: a")
		s.want("POST", pods+"/p/exec?command=true", "", "", 400, "needs a WebSocket")
		s.want("POST", pods, plain, strings.NewReplacer(`"p"`, `"q"`, `"image"`, `"imagePullPolicy": "Never", "image"`, "a:v1", "b").Replace(bare), 201)
		s.want("GET", pods+"/q/exec?command=true", "", "", 400, "is not running: ErrImageNeverPull")
	})
}

// A command that was not ended would sleep on, and synctest fails a test that leaves a goroutine behind.
func TestAnExecEndsWithItsClient(t *testing.T) {
	withServer(t, func(s *server) {
		s.want("POST", pods, plain, bare, 201)
		for _, unread := range []string{"", "input"} {
			conn, channels := s.exec("stdin=1&command=sleep&command=9999", v5)
			go func() { _ = channels.Receive(func(api.Channel, io.Reader) error { return nil }) }()
			s.must(channels.Send(api.Stdin, []byte(unread)))
			synctest.Wait()
			s.must(conn.CloseNow())
		}
		time.Sleep(time.Minute)
	})
}
