package console

import "github.com/amberbox/amberbox/apiv1"

// showTerminal starts nothing: the page connects when the user asks it to.
func showTerminal(v *visit) error {
	// xterm.js writes its colours and measures as inline styles.
	v.w.Header().Set("Content-Security-Policy", contentPolicy+" 'unsafe-inline'")
	return v.showTab("terminal", func(_ apiv1.Sandbox, with data) error {
		with["HasScripts"] = etags()["static/vendor/xterm.mjs"] != ""
		return nil
	})
}

func openTerminal(v *visit) error {
	// A browser drops a WebSocket that does not confirm its protocol.
	v.w.Header().Set(protocolHeader, v.r.Header.Get(protocolHeader))
	return v.forward("/terminal")
}
