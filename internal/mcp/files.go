package mcp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

func addFileTools(server *sdk.Server) {
	addOn(server, "read_file", reads,
		"Read a text file in a sandbox, 16 KiB at a time. To list, search or read binary files, use run_command.", (*Scope).readFile)
	addOn(server, "write_file", destroys,
		"Create or replace a text file in a sandbox. Missing folders are made.", (*Scope).writeFile)
}

type readArgs struct {
	Target
	Path   string `json:"path" jsonschema:"Absolute, or from the home folder."`
	Offset int64  `json:"offset,omitempty" jsonschema:"The byte to start at."`
}

func (s *Scope) readFile(ctx context.Context, in readArgs) (string, error) {
	if in.Offset < 0 {
		return "", errors.New("offset cannot be negative; to see a file's end, run tail")
	}
	file, err := s.API.Download(ctx, in.Sandbox, in.Path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	if size, err := io.CopyN(io.Discard, file, in.Offset); errors.Is(err, io.EOF) {
		return "", fmt.Errorf("offset is past the end of the file, which has %d bytes", size)
	} else if err != nil {
		return "", err
	}
	rest, err := io.ReadAll(io.LimitReader(file, pageBytes+1))
	switch shown := head(rest, pageBytes); {
	case err != nil:
		return "", err
	case bytes.Contains(rest, []byte{0}):
		return "", errors.New("the file is binary; look at it with run_command, and a program such as od or base64")
	case len(shown) < len(rest):
		return fmt.Sprintf("%s\n[More follows: call read_file with offset %d.]", text(shown), in.Offset+int64(len(shown))), nil
	}
	return cmp.Or(text(rest), "[The file ends here.]"), nil
}

type writeArgs struct {
	Target
	Path    string `json:"path" jsonschema:"Absolute, or from the home folder."`
	Content string `json:"content" jsonschema:"All of the file's text."`
}

func (s *Scope) writeFile(ctx context.Context, in writeArgs) (string, error) {
	if in.Path == "" {
		return "", errors.New("path is empty")
	}
	return fmt.Sprintf("Wrote %d bytes.", len(in.Content)), s.API.WriteFile(ctx, in.Sandbox, in.Path, []byte(in.Content))
}
