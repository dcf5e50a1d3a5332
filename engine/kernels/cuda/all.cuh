// Every kernel. Activations are bf16, in rows whose width is a multiple of 8. Sums are f32.

#include "attention.cuh"
#include "attention_gate.cuh"
#include "attention_gradient.cuh"
#include "decode_attention.cuh"
#include "elementwise.cuh"
#include "nf4.cuh"
#include "nf4_matmul.cuh"
#include "optimiser.cuh"
#include "rotary.cuh"
#include "rowwise.cuh"
#include "softmax.cuh"
