package main

func mcpRows() []row { return nil }
