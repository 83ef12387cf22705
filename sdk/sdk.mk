PYTHON_TOOLS := .cache/python/.installed
PYTHON_BIN   := $(CURDIR)/.cache/python/bin
NPM_PACKAGE  := bin/sdk/amberbox-0.1.0.tgz
WHEEL        := bin/sdk/amberbox-0.1.0-py3-none-any.whl
# The packages, each installed in an empty folder, for the tests and the benchmark.
INSTALLED_SDKS := .cache/sdk/typescript/package-lock.json .cache/sdk/python/.installed

export PIP_DISABLE_PIP_VERSION_CHECK := 1
export PIP_ROOT_USER_ACTION := ignore

.PHONY: sdk sdk-generate lint-python lint-typescript

sdk: $(NPM_PACKAGE) $(WHEEL)
test-tools bench: $(INSTALLED_SDKS)
lint: lint-python lint-typescript

$(PYTHON_TOOLS): sdk/python/tools.txt
	rm -rf $(@D)
ifneq ($(shell command -v micromamba),)
	micromamba create --quiet --yes --no-pyc --prefix $(CURDIR)/$(@D) --channel conda-forge python=3.11 pip $$(cat $<)
else
	scripts/install-packages python3-venv
	python3 -m venv $(@D)
	$(PYTHON_BIN)/pip install --quiet --requirement $<
endif
	touch $@

sdk-generate: $(NODE_TOOLS) $(PYTHON_TOOLS)
	go run ./sdk/openapi >.cache/openapi.json
	sdk/generate .cache/openapi.json sdk

$(NPM_PACKAGE): $(wildcard sdk/typescript/*.json sdk/typescript/src/*) $(NODE_TOOLS)
	rm -rf sdk/typescript/dist
	mkdir -p $(@D)
	npx tsc --project sdk/typescript --noCheck
	npm pack ./sdk/typescript --pack-destination $(@D) --loglevel=error

$(WHEEL): sdk/python/pyproject.toml $(shell find sdk/python/amberbox -name '*.py') $(PYTHON_TOOLS)
	$(PYTHON_BIN)/python -m pip wheel --quiet --no-index --no-deps --no-build-isolation --wheel-dir $(@D) ./sdk/python

.cache/sdk/typescript/package-lock.json: $(NPM_PACKAGE)
	rm -rf $(@D)
	mkdir -p $(@D)
	echo '{"type": "module"}' >$(@D)/package.json
	npm install --prefix $(@D) --prefer-offline --ignore-scripts --no-audit --no-fund --loglevel=error ./$<

.cache/sdk/python/.installed: $(WHEEL)
	rm -rf $(@D)
	$(PYTHON_BIN)/python -m pip install --quiet --no-index --no-deps --target $(@D) $<
	touch $@

lint-python: $(PYTHON_TOOLS)
	cd sdk/python && $(PYTHON_BIN)/ruff check --no-cache && $(PYTHON_BIN)/ruff format --no-cache --check
	cd sdk/python && $(PYTHON_BIN)/mypy --cache-dir $(CURDIR)/.cache/mypy

lint-typescript: $(NODE_TOOLS)
	npx tsc --project sdk/typescript --noEmit
