package ingress

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"berth/agent/internal/subprocess"
	"berth/store"
)

// portsSetting lists the ports that the ingress has, so that a Service which waits for one gets none at a boot.
const portsSetting = "ingress-ports"

func (c *Controller) addresses() []Address {
	return slices.DeleteFunc([]Address{c.HTTP, c.HTTPS}, func(a Address) bool { return !a.isOn() })
}

func (c *Controller) resumePorts() {
	had := strings.Fields(c.store.Setting(portsSetting))
	for _, a := range c.addresses() {
		if slices.Contains(had, strconv.Itoa(int(a.Port))) && c.router.ReserveForIngress(a.Port) == nil {
			c.reserved = append(c.reserved, a.Port)
		}
	}
}

func savePorts(tx *store.Tx, open []Address) {
	var ports []string
	for _, a := range open {
		ports = append(ports, strconv.Itoa(int(a.Port)))
	}
	tx.SetSetting(portsSetting, strings.Join(ports, " "))
}

// listen has the process serve those of the wanted addresses that nothing else has. With none, it stops the process.
func (c *Controller) listen(ctx context.Context, wanted []Address) (open []Address, err error) {
	var problems []string
	deny := func(a Address, why string) {
		flag := "--ingress-http"
		if a == c.HTTPS {
			flag = "--ingress-https"
		}
		problems = append(problems, fmt.Sprintf(
			"The ingress cannot listen on %s: %s. Free the port, or choose another with the agent's %s",
			a.socket().Address, why, flag))
	}
	var sockets []subprocess.Socket
	for _, a := range wanted {
		if err := c.router.ReserveForIngress(a.Port); err != nil {
			deny(a, err.Error())
			continue
		}
		if !slices.Contains(c.reserved, a.Port) {
			c.reserved = append(c.reserved, a.Port)
		}
		open, sockets = append(open, a), append(sockets, a.socket())
	}
	failed, err := c.Process.Listen(ctx, sockets...)
	if ctx.Err() != nil { // the agent is stopping, and the failures say nothing about the ports
		return nil, ctx.Err()
	}
	open = slices.DeleteFunc(open, func(a Address) bool {
		if err := failed[a.socket()]; errors.Is(err, syscall.EADDRINUSE) {
			deny(a, c.router.NameListener(a.Port))
		} else if err != nil {
			deny(a, err.Error())
		}
		return failed[a.socket()] != nil
	})
	c.node.SetProblem(reasonPort, problems...)
	c.releaseAllBut(open)
	if len(open) == 0 {
		return nil, errors.Join(err, c.Process.Stop(ctx))
	}
	return open, errors.Join(err, c.Process.Start(ctx))
}

func (c *Controller) releaseAllBut(open []Address) {
	c.reserved = slices.DeleteFunc(c.reserved, func(port uint16) bool {
		unused := !slices.ContainsFunc(open, func(a Address) bool { return a.Port == port })
		if unused {
			c.router.ReleaseForIngress(port)
		}
		return unused
	})
}
