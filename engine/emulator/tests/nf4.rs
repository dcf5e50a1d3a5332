use std::sync::Arc;

use candle_core::{DType, Device, Tensor};
use rollout_emulator::Emulator;
use rollout_kernels::check::{AttentionVariant, Sizes};
use rollout_kernels::gpu::KernelStatus;
use rollout_kernels::nf4::Nf4;
use rollout_kernels::ops::{Heads, Part};
use rollout_kernels::{Kernels, Precision, Result, random};

const SMALL: Sizes = Sizes {
    hidden: 40,
    intermediate: 72,
    vocab: 301,
    rank: 3,
    heads: Heads { query: 2, key_value: 1, dim: 8 },
    variant: AttentionVariant::PLAIN,
    delta_heads: None,
    prompt: 5,
};

#[test]
fn the_nf4_kernel_gives_the_hosts_values_as_its_buffer_grows() -> Result<()> {
    let (kernels, _) = Kernels::gpu(Arc::new(Emulator::default()), Precision::Bf16, SMALL)?;
    let mut cases = Vec::new();
    for (outputs, inputs) in [(3, 40), (701, 72)] {
        let weight = Tensor::from_vec(random::symmetric(1, outputs * inputs, 1.0), (outputs, inputs), &Device::Cpu)?;
        let quantised = Nf4::quantise(&weight)?;
        let dense = weight.to_dtype(DType::BF16)?;
        let expected = Tensor::cat(&[&dense, &quantised.dequantise(DType::BF16)?], 0)?;
        cases.push((
            kernels.linear.prepare_4bit(vec![Part::Dense(dense), Part::Nf4(quantised)], DType::BF16)?,
            expected,
        ));
    }
    for (matrix, expected) in cases {
        let identity = Tensor::eye(expected.dim(1)?, DType::BF16, &Device::Cpu)?;
        let values = |tensor: Tensor| tensor.to_dtype(DType::F32)?.to_vec2::<f32>();
        assert!(values(kernels.linear.forward(&identity, &matrix, None)?.output.t()?)? == values(expected)?);
    }
    Ok(())
}

/// Otherwise sampling and training would see different models.
#[test]
fn the_direct_matmul_sees_the_dequantised_values_to_the_bit() -> Result<()> {
    let emulator = Arc::<Emulator>::default();
    let (kernels, _) = Kernels::gpu(emulator.clone(), Precision::Bf16, SMALL)?;
    let inputs = 13 * 64;
    let part = |key, outputs| {
        Nf4::quantise(&Tensor::from_vec(
            random::symmetric(key, outputs * inputs, 1.0),
            (outputs, inputs),
            &Device::Cpu,
        )?)
    };
    let expected = Tensor::cat(&[part(1, 24)?.dequantise(DType::BF16)?, part(2, 48)?.dequantise(DType::BF16)?], 0)?;
    let matrix = kernels.linear.prepare_4bit(vec![Part::Nf4(part(1, 24)?), Part::Nf4(part(2, 48)?)], DType::BF16)?;
    let identity = Tensor::eye(inputs, DType::BF16, &Device::Cpu)?;
    emulator.launches.lock().unwrap().clear();
    let columns =
        identity.chunk(8, 0)?.into_iter().map(|rows| Ok(kernels.linear.forward(&rows, &matrix, None)?.output));
    let actual = Tensor::cat(&columns.collect::<Result<Vec<_>>>()?, 0)?.t()?;
    let values = |tensor: Tensor| tensor.to_dtype(DType::F32)?.to_vec2::<f32>();
    assert!(values(actual)? == values(expected)?);
    assert_eq!(*emulator.launches.lock().unwrap(), vec![("matmul_nf4".to_owned(), [4, 3]); 8]);
    Ok(())
}

#[test]
fn the_check_notices_a_faulty_nf4_kernel() -> Result<()> {
    for kernel in ["dequantise_nf4", "copy_chunks"] {
        let emulator = Emulator { broken: Some(kernel), ..Emulator::default() };
        let (_, choices) = Kernels::gpu(Arc::new(emulator), Precision::Bf16, SMALL)?;
        let faulty = choices.iter().filter(|choice| matches!(choice.status, KernelStatus::Faulty(_)));
        assert_eq!(Vec::from_iter(faulty.map(|choice| choice.operation)), ["linear"]);
    }
    Ok(())
}
