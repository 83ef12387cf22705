package main

func e2bRows() []row { return nil }
