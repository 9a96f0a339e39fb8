package topology

// WaveformWatchTopic is the topic on which each api process broadcasts the devices whose waveforms
// its viewers are watching.
const WaveformWatchTopic = "waveform-watches"

// FormatLiveWaveformTopic returns the topic on which the bridges broadcast the newest samples of the
// devices that the api process subscriberID watches.
func FormatLiveWaveformTopic(subscriberID string) string { return "waveforms." + subscriberID }
