package app

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
)

// portListeners holds the process's TCP listeners. They are bound before any other startup step, so
// that a port already in use is reported immediately.
type portListeners struct{ web, mqtt, https net.Listener }

func (p *serverProcess) bindPorts(context.Context) (err error) {
	p.listeners.web, err = p.bindPort("--http", p.HTTP)
	if err != nil || !p.hasRole(roleHub) {
		return err
	}
	p.listeners.mqtt, err = p.bindPort("--mqtt", p.MQTT)
	if err != nil {
		return err
	}
	p.listeners.https, err = p.bindPort("--https", p.HTTPS)
	return err
}

func (p *serverProcess) bindPort(flag, address string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("%w; give %s a port above 1023, or grant CAP_NET_BIND_SERVICE as the systemd unit does", err, flag)
	case err != nil:
		return nil, fmt.Errorf("%w; stop whatever has the port, or give %s another host:port", err, flag)
	}
	p.addShutdownHook(flag, func() error {
		_ = listener.Close() // its server has closed it already, if it started
		return nil
	})
	return listener, nil
}
