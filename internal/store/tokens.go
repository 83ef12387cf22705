package store

// TokenHolders names the keys that have been given tokens of a sandbox.
type TokenHolders struct {
	SandboxID string `db:"id"`
	KeyIDs    string `db:"token_keys"` // with spaces between them
}

// HoldersOfTokens returns those of the sandboxes that have a status.
func HoldersOfTokens(q Querier, status string) ([]TokenHolders, error) {
	return column[TokenHolders](q, "SELECT id, token_keys FROM sandboxes WHERE token_keys <> '' AND status = ?", status)
}
