# Generated from _async/__init__.py by `make sdk-generate`. Do not edit.
