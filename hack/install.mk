.PHONY: image-test

image-test: tools ## Build the image with buildah and run the operator from it (needs root and debootstrap)
	$(BIN)/python -m hack.image_test
