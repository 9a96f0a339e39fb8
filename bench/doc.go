// Package bench compares Wardwire with alternatives assembled from standard components. bench/run
// runs it, and docs/performance.md has the method and the results.
package bench
