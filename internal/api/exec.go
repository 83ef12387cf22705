package api

func (d *door) registerExec() {}
