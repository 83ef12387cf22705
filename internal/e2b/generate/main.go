//go:build tools

// Command generate compiles envd.proto to Go, with no protoc.
package main

import (
	"context"
	"log"
	"os"

	"github.com/bufbuild/protocompile"
	gengo "google.golang.org/protobuf/cmd/protoc-gen-go/internal_gengo"
	"google.golang.org/protobuf/compiler/protogen"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/pluginpb"
)

const source = "envd.proto"

func main() {
	if err := generate(); err != nil {
		log.Fatal(err)
	}
}

func generate() error {
	compiler := protocompile.Compiler{Resolver: protocompile.WithStandardImports(&protocompile.SourceResolver{})}
	files, err := compiler.Compile(context.Background(), "google/protobuf/timestamp.proto", source)
	if err != nil {
		return err
	}
	req := &pluginpb.CodeGeneratorRequest{FileToGenerate: []string{source}, Parameter: new("paths=source_relative")}
	for _, file := range files {
		req.ProtoFile = append(req.ProtoFile, protodesc.ToFileDescriptorProto(file))
	}
	plugin, err := protogen.Options{}.New(req)
	if err != nil {
		return err
	}
	content, err := gengo.GenerateFile(plugin, plugin.FilesByPath[source]).Content()
	if err != nil {
		return err
	}
	return os.WriteFile("envd.pb.go", content, 0o644)
}
