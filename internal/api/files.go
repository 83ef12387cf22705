package api

func (d *door) registerFiles() {}
