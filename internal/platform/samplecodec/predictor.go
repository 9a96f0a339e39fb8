package samplecodec

import (
	"encoding/binary"
	"math"
)

const (
	maxOrder = 8
	// coefficientShift is the number of fractional bits in a coefficient.
	coefficientShift = 10
	roundingBias     = 1 << (coefficientShift - 1)
	maxCoefficient   = 32 << coefficientShift

	minSamplesToFit = 256
	// maxFitEquations limits how many of a frame's samples fitPredictor uses.
	maxFitEquations = 1024
	// fittedPredictorBits is the typical size of a fitted predictor's coefficients.
	fittedPredictorBits = 16 * maxOrder
)

// A predictor estimates a difference between samples from the previous differences. An order of 0
// to 2 is a polynomial predictor, whose coefficients are implied. The only other order is maxOrder.
type predictor struct {
	order        int
	coefficients [maxOrder]int64 // the most recent difference's coefficient is first
}

// polynomialWeights holds, for each polynomial order, the weights of the last two differences.
var polynomialWeights = [3][2]int32{{0, 0}, {1, 0}, {2, -1}}

func (p *predictor) appendTo(frame []byte) []byte {
	frame = append(frame, byte(p.order))
	if p.order == maxOrder {
		for _, coefficient := range p.coefficients {
			frame = binary.AppendVarint(frame, coefficient)
		}
	}
	return frame
}

func parsePredictor(frame []byte) (p predictor, rest []byte, err error) {
	if len(frame) == 0 || int(frame[0]) >= len(polynomialWeights) && frame[0] != maxOrder {
		return p, nil, ErrMalformed
	}
	p.order = int(frame[0])
	rest = frame[1:]
	for i := 0; p.order == maxOrder && i < maxOrder; i++ {
		coefficient, n := binary.Varint(rest)
		if n <= 0 {
			return p, nil, ErrMalformed
		}
		p.coefficients[i] = coefficient
		rest = rest[n:]
	}
	return p, rest, nil
}

// encodeZigzag maps 0, -1, 1, -2 and so on to 0, 1, 2, 3 and so on.
func encodeZigzag(n int32) uint32 { return uint32(n<<1 ^ n>>31) }

func decodeZigzag(n uint32) int32 { return int32(n>>1) ^ -int32(n&1) }

// choosePolynomialPredictor returns the polynomial predictor with the smallest sum of residuals.
func choosePolynomialPredictor(differences []int32) predictor {
	var sum0, sum1, sum2 uint64
	for i := maxOrder; i < len(differences); i += 3 { // a third of the samples is enough to choose
		second := differences[i] - differences[i-1]
		sum0 += uint64(encodeZigzag(differences[i]))
		sum1 += uint64(encodeZigzag(second))
		sum2 += uint64(encodeZigzag(second - differences[i-1] + differences[i-2]))
	}
	switch min(sum0, sum1, sum2) {
	case sum0:
		return predictor{order: 0}
	case sum1:
		return predictor{order: 1}
	}
	return predictor{order: 2}
}

// computeResiduals sets each of residuals to the zigzag-encoded error of predicting a difference.
func (p *predictor) computeResiduals(residuals []uint32, differences []int32) {
	if p.order < maxOrder {
		weights := polynomialWeights[p.order]
		var last, beforeLast int32
		for i, difference := range differences[maxOrder:] {
			residuals[i] = encodeZigzag(difference - weights[0]*last - weights[1]*beforeLast)
			beforeLast = last
			last = difference
		}
		return
	}
	c := &p.coefficients
	for i := range residuals {
		d := (*[maxOrder + 1]int32)(differences[i:])
		sum := c[0]*int64(d[7]) + c[1]*int64(d[6]) + c[2]*int64(d[5]) + c[3]*int64(d[4]) +
			c[4]*int64(d[3]) + c[5]*int64(d[2]) + c[6]*int64(d[1]) + c[7]*int64(d[0])
		residuals[i] = encodeZigzag(d[maxOrder] - int32((sum+roundingBias)>>coefficientShift))
	}
}

// restoreSamples replaces the signed residuals in samples[1:] with the samples that they encode.
func (p *predictor) restoreSamples(samples []int32) {
	sample := samples[0]
	residuals := samples[1:]
	if p.order < maxOrder {
		weights := polynomialWeights[p.order]
		var last, beforeLast int32
		for i, residual := range residuals {
			difference := residual + weights[0]*last + weights[1]*beforeLast
			beforeLast = last
			last = difference
			sample += difference
			residuals[i] = sample
		}
		return
	}
	// This is the transposed form: partial[k] is the part of the prediction k samples ahead that the
	// differences so far determine.
	c := &p.coefficients
	var partial [maxOrder]int64
	for i, residual := range residuals {
		difference := int64(residual + int32((partial[0]+roundingBias)>>coefficientShift))
		partial[0] = partial[1] + c[0]*difference
		partial[1] = partial[2] + c[1]*difference
		partial[2] = partial[3] + c[2]*difference
		partial[3] = partial[4] + c[3]*difference
		partial[4] = partial[5] + c[4]*difference
		partial[5] = partial[6] + c[5]*difference
		partial[6] = partial[7] + c[6]*difference
		partial[7] = c[7] * difference
		sample += int32(difference)
		residuals[i] = sample
	}
}

// fitPredictor fits a predictor to differences by weighted least squares. Each equation is weighted
// by the inverse square of the nearby residuals of another predictor, because the size of a
// residual's code depends on its logarithm. Unweighted, an ECG's few QRS complexes would decide the fit.
func fitPredictor(differences []int32, residuals []uint32) predictor {
	var equations [maxOrder][maxOrder + 1]float64 // the upper triangle of the normal equations, and their right side
	stride := (len(residuals) / maxFitEquations) | 1
	for i := maxOrder; i < len(residuals); i += stride {
		magnitude := 4.0
		for _, residual := range residuals[i-4 : i+1] {
			magnitude += float64(residual)
		}
		weight := 1 / (magnitude * magnitude)
		var terms [maxOrder + 1]float64
		for lag := range maxOrder {
			terms[lag] = float64(differences[maxOrder+i-1-lag])
		}
		terms[maxOrder] = float64(differences[maxOrder+i])
		for row := range maxOrder {
			weighted := weight * terms[row]
			for column := row; column <= maxOrder; column++ {
				equations[row][column] += weighted * terms[column]
			}
		}
	}
	fitted := predictor{order: maxOrder}
	for i, coefficient := range solveSymmetric(&equations) {
		if scaled := math.Round(coefficient * (1 << coefficientShift)); math.Abs(scaled) <= maxCoefficient {
			fitted.coefficients[i] = int64(scaled)
		}
	}
	return fitted
}

// solveSymmetric solves, by Gaussian elimination, the symmetric system whose upper triangle and
// right side are in equations. It overwrites equations.
func solveSymmetric(equations *[maxOrder][maxOrder + 1]float64) (solution [maxOrder]float64) {
	for pivot := range maxOrder {
		equations[pivot][pivot] += 1e-6 // keeps a constant signal's system solvable
		for row := pivot + 1; row < maxOrder; row++ {
			factor := equations[pivot][row] / equations[pivot][pivot]
			for column := row; column <= maxOrder; column++ {
				equations[row][column] -= factor * equations[pivot][column]
			}
		}
	}
	for row := maxOrder - 1; row >= 0; row-- {
		sum := equations[row][maxOrder]
		for column := row + 1; column < maxOrder; column++ {
			sum -= equations[row][column] * solution[column]
		}
		solution[row] = sum / equations[row][row]
	}
	return solution
}

// estimateBits estimates the encoded size of residuals, apart from a constant for each residual.
func estimateBits(residuals []uint32) (bitCount float64) {
	const groupSize = 32
	for ; len(residuals) >= groupSize; residuals = residuals[groupSize:] {
		sum := uint64(groupSize / 2)
		for _, residual := range residuals[:groupSize] {
			sum += uint64(residual)
		}
		bitCount += groupSize * math.Log2(float64(sum))
	}
	return bitCount
}
