package vitals

// IDRule describes the ids that IsValidID accepts, for use in error messages.
const IDRule = "1 to 64 of A-Z a-z 0-9 . _ : -"

// IsValidID reports whether id satisfies IDRule, and so can name a device, a model or a ward.
func IsValidID(id string) bool {
	for _, c := range []byte(id) {
		switch {
		case 'a' <= c && c <= 'z', 'A' <= c && c <= 'Z', '0' <= c && c <= '9':
		case c == '.', c == '_', c == ':', c == '-':
		default:
			return false
		}
	}
	return id != "" && len(id) <= 64
}
