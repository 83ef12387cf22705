package main

func sdkRows() []row { return nil }
