//! Peak memory with a vocabulary of real size. It is a program of its own, since it counts every allocation.
#![allow(unsafe_code, reason = "an allocator cannot be written without")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rollout_policy::{
    Architecture, Draws, GenerationOptions, Lora, Method, ModelFiles, PassOptions, Policy, PolicyOptions, Precision,
    Projection, Request, SamplingParams, Sequence,
};
use safetensors::Dtype;
use safetensors::tensor::TensorView;

const VOCAB: usize = 151_936;
const WIDTH: usize = 32;
/// The bytes of one token's logits.
const LOGITS: usize = VOCAB * size_of::<f32>();

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

/// Tests would count each other's allocations.
static TURN: Mutex<()> = Mutex::new(());

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(LIVE.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn write_weights(path: &Path) {
    let matrices = ["self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"];
    let norms = ["layers.0.input_layernorm", "layers.0.post_attention_layernorm", "norm"];
    let mut shapes = vec![("embed_tokens".to_owned(), vec![VOCAB, WIDTH])];
    shapes.extend(matrices.map(|name| (format!("layers.0.{name}_proj"), vec![WIDTH, WIDTH])));
    shapes.extend(norms.map(|name| (name.to_owned(), vec![WIDTH])));
    let values = (0..VOCAB * WIDTH).map(|index| (index * index % 1009) as f32 / 2018.0 - 0.25);
    let bytes = Vec::from_iter(values.flat_map(f32::to_le_bytes));
    let tensors = shapes.into_iter().map(|(name, shape)| {
        let data = &bytes[..shape.iter().product::<usize>() * 4];
        (format!("model.{name}.weight"), TensorView::new(Dtype::F32, shape, data).unwrap())
    });
    safetensors::serialize_to_file(tensors, None, path).unwrap();
}

/// The most that `work` holds at once, beyond a policy that has just been loaded.
fn peak_of(weights: &Path, work: impl FnOnce(&mut Policy)) -> usize {
    let config = serde_json::json!({
        "model_type": "llama", "vocab_size": VOCAB, "hidden_size": WIDTH, "intermediate_size": WIDTH,
        "num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 4096, "tie_word_embeddings": true,
    });
    let folder = weights.parent().unwrap();
    std::fs::write(folder.join("config.json"), config.to_string()).unwrap();
    let architecture = Architecture::read(&ModelFiles::locate(folder.to_str().unwrap()).unwrap()).unwrap();
    peak_beyond(architecture, &[weights.to_owned()], work)
}

fn peak_beyond(architecture: Architecture, weights: &[PathBuf], work: impl FnOnce(&mut Policy)) -> usize {
    let lora = Lora { rank: 4, alpha: 8.0, targets: Projection::ALL.to_vec() };
    let options = PolicyOptions { threads: 2, ..PolicyOptions::new(Method::Lora(lora), Precision::Bf16) };
    let mut policy = Policy::load(architecture, weights, &options).unwrap();
    let before = LIVE.load(Relaxed);
    PEAK.store(before, Relaxed);
    work(&mut policy);
    PEAK.load(Relaxed) - before
}

fn train(policy: &mut Policy, group: usize, length: usize, max_tokens: usize) {
    let tokens = Vec::from_iter((0..group * length).map(|index| (index * 7919 % 49_000) as u32));
    let mask = Vec::from_iter((0..length).map(|position| position > 0));
    let sequences = Vec::from_iter(tokens.chunks(length).map(|tokens| Sequence { tokens, mask: &mask }));
    let options = PassOptions { temperature: 1.0, micro_batch_tokens: max_tokens };
    policy.forward_backward(&sequences, options, |_, log_probs| vec![1.0; log_probs.len()]).unwrap();
    assert!(policy.gradients().unwrap().values().flatten().any(|value| value.is_normal()));
}

fn generate(policy: &mut Policy, group: usize, prompt_length: u32) {
    let sampling = SamplingParams { temperature: 1.0, top_p: 1.0, top_k: 0, min_p: 0.0 };
    let options =
        GenerationOptions { sampling, eos: &[], stop: None, max_sequences: group, max_tokens_per_sequence: 1100 };
    let mut generator = policy.generator(options).unwrap();
    for id in 0..group {
        generator
            .add_request(Request {
                id,
                prompt: (0..prompt_length).collect(),
                max_new_tokens: 2,
                draws: Draws::Keyed(id as u64),
            })
            .unwrap();
    }
    while !generator.is_idle() {
        generator.step().unwrap();
    }
}

#[test]
fn memory_does_not_grow_by_tokens_times_vocabulary() {
    let _turn = TURN.lock();
    let folder = tempfile::tempdir().unwrap();
    let weights = folder.path().join("model.safetensors");
    write_weights(&weights);
    let compare = |what: &str, added_tokens: usize, small: fn(&mut Policy), large: fn(&mut Policy)| {
        let small = peak_of(&weights, small);
        let large = peak_of(&weights, large);
        println!("{what}: {small} bytes, then {large}");
        assert!(small > 0 && large < small + added_tokens * LOGITS / 20, "{what}");
    };
    compare("twice the length", 512, |policy| train(policy, 1, 512, 4096), |policy| train(policy, 1, 1024, 4096));
    compare("a group of 16, one at a time", 32, |policy| train(policy, 1, 32, 32), |policy| train(policy, 16, 32, 32));
    compare("twice the prompt", 512, |policy| generate(policy, 16, 512), |policy| generate(policy, 16, 1024));
}

#[test]
fn ten_times_the_length_takes_at_most_ten_times_the_memory() {
    let _turn = TURN.lock();
    let files = ModelFiles::locate("HuggingFaceTB/SmolLM2-135M-Instruct").unwrap();
    let [short, long] = [128, 1280].map(|length| {
        peak_beyond(Architecture::read(&files).unwrap(), &files.weights(&|_, _| ()).unwrap(), |policy| {
            train(policy, 1, length + 1, 4096)
        })
    });
    println!("{short} bytes, then {long}");
    assert!(long <= 10 * short && long > 4 * short);
}
