version: "2"
linters:
  default: standard
  enable: [bodyclose, errorlint, misspell, nolintlint, revive, unconvert, usestdlibvars]
  exclusions:
    presets: [std-error-handling, common-false-positives]
formatters:
  enable: [gofmt, goimports]
