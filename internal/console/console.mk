CONSOLE         := internal/console
CONSOLE_SCRIPTS := $(CONSOLE)/static/vendor/xterm.mjs

TEST_PACKAGES += chromium

.PHONY: console-scripts clean-console

$(CONSOLE_SCRIPTS): $(CONSOLE)/package-lock.json
	npm ci --prefix $(CONSOLE) --prefer-offline --fetch-retry-mintimeout=200 --ignore-scripts --no-audit --no-fund --loglevel=error
	mkdir -p $(@D)
	cd $(CONSOLE)/node_modules/@xterm && cat xterm/LICENSE addon-fit/LICENSE >../../static/vendor/LICENSE && \
		cp xterm/css/xterm.css addon-fit/lib/addon-fit.mjs xterm/lib/xterm.mjs ../../static/vendor

# The server is of use without them, so a host without npm still builds it.
console-scripts:
	@$(MAKE) -s $(CONSOLE_SCRIPTS) || echo "Going on without the console's terminal, whose scripts need npm." >&2

server race-server: console-scripts

clean: clean-console

clean-console:
	rm -rf $(CONSOLE)/node_modules $(CONSOLE)/static/vendor
