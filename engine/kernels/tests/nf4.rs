use candle_core::{DType, Device, Tensor};
use rollout_kernels::nf4::Nf4;
use rollout_kernels::ops::{LoraWeights, Matrix, Part};
use rollout_kernels::{Isa, Kernels, Precision, Result, random};

fn draw(seed: u64, shape: [usize; 2]) -> Tensor {
    Tensor::from_vec(random::symmetric(seed, shape[0] * shape[1], 1.0), &shape, &Device::Cpu).unwrap()
}

/// Parts of these heights, in 4 bits or not, as a 4-bit matrix and as a dense one of the same values.
fn both_forms(kernels: &Kernels, heights: &[(usize, bool)], inputs: usize) -> Result<[Matrix; 2]> {
    let dtype = kernels.precision.dtype();
    let mut parts = Vec::new();
    let mut values = Vec::new();
    for (seed, &(height, in_4bit)) in (10..).zip(heights) {
        let weight = draw(seed, [height, inputs]).to_dtype(dtype)?;
        let quantised = Nf4::quantise(&weight)?;
        values.push(if in_4bit { quantised.dequantise(dtype)? } else { weight.clone() });
        parts.push(if in_4bit { Part::Nf4(quantised) } else { Part::Dense(weight) });
    }
    Ok([kernels.linear.prepare_4bit(parts, dtype)?, kernels.linear.prepare(&Tensor::cat(&values, 0)?)?])
}

#[test]
fn a_4bit_matmul_has_the_bits_of_the_dense_one_in_any_batch_on_any_threads() -> Result<()> {
    // Past a block of depth in each direction; a dense part within panels; blocks that straddle rows.
    let shapes: [(&[(usize, bool)], usize); 4] = [
        (&[(64, true), (33, true)], 2176),
        (&[(2101, true)], 64),
        (&[(45, true), (70, false), (200, true)], 320),
        (&[(5, true), (3, false), (7, true)], 37),
    ];
    for precision in [Precision::F32, Precision::Bf16] {
        let cpu = |isa| [1, 3].map(|threads| Kernels::cpu(isa, precision, threads).unwrap());
        let reference = [(); 2].map(|()| Kernels::reference(&Device::Cpu, precision));
        for (tuned, [one, three]) in
            Isa::available().into_iter().map(|isa| (true, cpu(isa))).chain([(false, reference)])
        {
            for (heights, inputs) in shapes {
                let [in_4bit, dense] = both_forms(&three, heights, inputs)?;
                let outputs = heights.iter().map(|h| h.0).sum();
                let half = |seed, shape| one.linear.prepare(&draw(seed, shape).to_dtype(precision.dtype())?);
                let adapter = LoraWeights { down: half(1, [5, inputs])?, up: half(2, [outputs, 5])? };
                let matmuls = |kernels: &Kernels, weight, first, rows| -> Result<[Vec<Vec<f32>>; 2]> {
                    let [x, dy] = [inputs, outputs].map(|width| draw(3, [110, width]).narrow(0, first, rows).unwrap());
                    let forward = kernels.linear.forward(&x, weight, Some(&adapter))?.output.to_vec2()?;
                    Ok([forward, kernels.linear.backward(&dy, weight, Some(&adapter))?.output.to_vec2()?])
                };
                let expected = matmuls(&one, &dense, 0, 110)?;
                let case = (&one.description, precision, heights);
                assert!(matmuls(&three, &in_4bit, 0, 110)? == expected, "{case:?}");
                if tuned {
                    assert!(matmuls(&one, &in_4bit, 97, 3)? == expected.map(|all| all[97..100].to_vec()), "{case:?}");
                }
            }
        }
    }
    Ok(())
}

#[test]
fn nf4_keeps_zeros_and_refuses_what_is_not_finite() -> Result<()> {
    let quantise = |value: f32| Nf4::quantise(&Tensor::new(&[[0.0, value, 0.0]], &Device::Cpu)?);
    assert_eq!(quantise(0.0)?.dequantise(DType::F32)?.to_vec2::<f32>()?, [[0.0; 3]]);
    for value in [f32::NAN, f32::NEG_INFINITY] {
        assert!(quantise(value).is_err_and(|error| error.to_string().contains("not finite")));
    }
    Ok(())
}
