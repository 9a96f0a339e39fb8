package alerts

// IsSiteWide reports whether a is the alert of a device with no patient and no ward. It sounds on
// every board, and the staff of any ward may act on it.
func (a Alert) IsSiteWide() bool { return a.PatientID == "" && a.WardID == "" }
