"""test/sdk_test.go runs these against the installed wheel, as they are and as tools/write_sync.py rewrites them."""
