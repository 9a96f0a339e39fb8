package fleet

// ListDeviceIDs returns the ids of all registered devices, in order.
func (d *Directory) ListDeviceIDs() (ids []string) {
	for device := range d.ListDevices("", "") {
		ids = append(ids, device.ID)
	}
	return ids
}
