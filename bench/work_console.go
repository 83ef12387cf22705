package main

func consoleRows() []row { return nil }
