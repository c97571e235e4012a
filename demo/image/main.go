// Image writes the demo's images to an archive: image PROGRAM ARCHIVE
package main

import (
	"log"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"berth/internal/ociimage"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: image PROGRAM ARCHIVE")
	}
	base, err := ociimage.Base(os.Args[1])
	if err == nil {
		err = ociimage.WriteArchive(os.Args[2], base, map[string]v1.Config{
			"localhost/demo:v1":     {Env: []string{"VERSION=v1"}},
			"localhost/demo:v2":     {Env: []string{"VERSION=v2"}},
			"localhost/demo:broken": {Env: []string{"VERSION=broken", "BROKEN=1"}},
		})
	}
	if err != nil {
		log.Fatal(err)
	}
}
