//! Each of the stand-in's checks passes what is right, and fails what is just wrong.

use std::fmt::Debug;
use std::thread;

use rollout_stand_in::{
    Code, Device, Event, Fault, FaultyKernel, Gemm, Geometry, Handle, Operand, Report, Settings, Work,
};

/// PTX with kernels of these names and numbers of parameters, each for up to 256 threads.
fn ptx(version: &str, target: &str, kernels: &[(&str, usize)]) -> String {
    let entry = |(name, parameters): &(&str, usize)| {
        format!(
            ".visible .entry {name}(\n{}\n)\n.maxntid 256, 1, 1\n{{\n}}\n",
            vec![".param .u64 p"; *parameters].join(",\n")
        )
    };
    format!(".version {version}\n.target {target}\n{}", String::from_iter(kernels.iter().map(entry)))
}

/// With machine code for 8.0, and PTX for 9.0.
fn fatbin(kernels: &[(&str, usize)]) -> Vec<u8> {
    let entry = |kind: u32, architecture: u32, contents: &[u8]| {
        let header = [kind, 32, contents.len() as u32, 0, 0, 0, 0, architecture];
        [&header.map(u32::to_le_bytes).concat(), contents].concat()
    };
    let entries = [entry(2, 80, b"code"), entry(1, 90, ptx("8.1", "sm_90", kernels).as_bytes())].concat();
    [&0xba55_ed50_u64.to_le_bytes()[..], &entries.len().to_le_bytes(), &entries].concat()
}

const OURS: [(&str, usize); 6] =
    [("copy_chunks", 3), ("look_up", 5), ("sample", 9), ("decode_128", 11), ("add_bias", 4), ("novel", 1)];
const CANDLES: [(&str, usize); 3] = [("const_set_f32", 5), ("copy2d_u32", 6), ("uneg_f32", 5)];

const ONE_BLOCK: Geometry = Geometry { grid: [1; 3], block: [32, 1, 1], shared_bytes: 0 };

/// A device with a stream, and a module of each kind.
struct Rig {
    device: Device,
    stream: Handle,
    modules: [Handle; 2],
}

type Outcome<T = ()> = Result<T, Fault>;

impl Rig {
    fn new() -> Self {
        Self::with(Settings::default())
    }

    fn with(settings: Settings) -> Self {
        let mut device = Device::new(settings);
        let images = [fatbin(&OURS), ptx("8.1", "sm_80", &CANDLES).into()];
        let modules = images.map(|image| device.load_module(&image).unwrap());
        Self { stream: device.create_stream(), modules, device }
    }

    fn allocate(&mut self, bytes: u64) -> u64 {
        self.device.allocate(bytes, Some(self.stream)).unwrap()
    }

    fn upload(&mut self, words: &[u32]) -> u64 {
        let address = self.allocate(4 * words.len() as u64);
        let bytes = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
        self.device.upload(address, &bytes, self.stream).unwrap();
        address
    }

    fn free(&mut self, address: u64) -> Outcome {
        self.device.free(address, Some(self.stream))
    }

    fn function(&mut self, name: &str) -> Outcome<Handle> {
        let [ours, candles] = self.modules;
        self.device.function(ours, name).or_else(|_| self.device.function(candles, name))
    }

    fn launch_as(&mut self, name: &str, geometry: Geometry, arguments: &[u64]) -> Outcome {
        let function = self.function(name)?;
        self.device.queue(Work::Kernel { function, geometry, arguments: arguments.to_vec() }, self.stream)
    }

    fn launch(&mut self, name: &str, arguments: &[u64]) -> Outcome {
        self.launch_as(name, ONE_BLOCK, arguments)
    }

    fn memset(&mut self, to: u64, bytes: u64) -> Outcome {
        self.device.queue(Work::Memset { to, bytes }, self.stream)
    }

    fn blas(&mut self) -> Handle {
        let blas = self.device.create_blas();
        self.device.set_blas_stream(blas, self.stream).unwrap();
        blas
    }

    /// 2 by 3 over a depth of 4, in bf16, with no room to spare.
    fn gemm(&mut self) -> Gemm {
        let [a, b, c] = [[2, 4], [4, 3], [2, 3]].map(|[rows, columns]| Operand {
            address: self.allocate(2 * rows * columns),
            element_bytes: 2,
            is_transposed: false,
            leading_dimension: rows as i64,
            batch_stride: 0,
        });
        Gemm { m: 2, n: 3, k: 4, batch: 1, a, b, c, accumulates: false }
    }

    fn capture(&mut self, work: impl FnOnce(&mut Self)) -> Outcome<Handle> {
        self.device.begin_capture(self.stream)?;
        work(self);
        let graph = self.device.end_capture(self.stream)?;
        self.device.instantiate(graph)
    }

    fn on_another_thread<T: Send>(&mut self, work: impl FnOnce(&mut Self) -> T + Send) -> T {
        thread::scope(|scope| scope.spawn(|| work(self)).join().unwrap())
    }
}

#[track_caller]
fn fails<T: Debug>(outcome: Outcome<T>, words: &str) {
    let mistake = outcome.unwrap_err().mistake.unwrap();
    assert!(mistake.contains(words), "{mistake}");
}

#[test]
fn a_kernel_must_exist_be_described_and_get_all_its_parameters() {
    let mut rig = Rig::new();
    let buffer = rig.allocate(16);
    rig.launch("copy_chunks", &[buffer, buffer, 1]).unwrap();
    fails(rig.launch("missing", &[]), "no kernel missing");
    fails(rig.launch("novel", &[0]), "novel: it has no description");
    fails(rig.launch("copy_chunks", &[buffer, buffer]), "has 3 parameters, and is given 2");
    fails(rig.launch("add_bias", &[buffer, buffer, 1, 1]), "has 4 parameters, and is described with 3");
    let other = rig.allocate(16);
    fails(rig.launch("const_set_f32", &[1, 1, 0, other, buffer]), "parameter 3 is a pointer");
}

#[test]
fn a_module_must_suit_the_card_and_the_driver() {
    let load = |image: &[u8], compute_capability, driver_version| {
        Device::new(Settings { compute_capability, driver_version, ..Settings::default() }).load_module(image)
    };
    let plain = |version, target| ptx(version, target, &[]).into_bytes();
    load(&plain("8.1", "sm_80"), 120, 12010).unwrap();
    load(&plain("8.1", "sm_90a"), 90, 12010).unwrap();
    fails(load(&plain("8.1", "sm_90a"), 100, 12010), "does not run on compute capability 100");
    fails(load(&plain("8.1", "sm_90"), 89, 12010), "does not run on compute capability 89");
    fails(load(&plain("9.0", "sm_80"), 90, 12090), "needs CUDA 13000, and the driver has 12090");
    load(&fatbin(&OURS), 86, 12000).unwrap();
    fails(load(&fatbin(&OURS), 86, 11080), "needs CUDA 12000");
    fails(load(&fatbin(&OURS), 100, 12000), "needs CUDA 12010");
    fails(load(&fatbin(&OURS), 75, 12010), "does not run on compute capability 75");
}

#[test]
fn a_launch_must_keep_to_the_limits() {
    let mut rig = Rig::new();
    let buffer = rig.allocate(16);
    let launch = |rig: &mut Rig, geometry| rig.launch_as("copy_chunks", geometry, &[buffer, buffer, 1]);
    launch(&mut rig, Geometry { grid: [1 << 30, 65535, 1], block: [256, 1, 1], shared_bytes: 48 << 10 }).unwrap();
    fails(launch(&mut rig, Geometry { grid: [1, 65536, 1], ..ONE_BLOCK }), "a grid of");
    fails(launch(&mut rig, Geometry { grid: [0, 1, 1], ..ONE_BLOCK }), "a grid of");
    fails(launch(&mut rig, Geometry { block: [1, 1, 65], ..ONE_BLOCK }), "is out of range");
    fails(launch(&mut rig, Geometry { block: [257, 1, 1], ..ONE_BLOCK }), "exceeds the bound of 256");

    let much_shared = Geometry { shared_bytes: 64 << 10, ..ONE_BLOCK };
    fails(launch(&mut rig, much_shared), "shared memory");
    let function = rig.function("copy_chunks").unwrap();
    rig.device.allow_shared_bytes(function, 64 << 10).unwrap();
    launch(&mut rig, much_shared).unwrap();
    fails(rig.device.allow_shared_bytes(function, 228 << 10), "where the card has");
}

#[test]
fn copies_and_memsets_must_stay_within_an_allocation() {
    let mut rig = Rig::new();
    let stream = rig.stream;
    let small = rig.allocate(8);
    let large = rig.allocate(9);
    rig.memset(small + 1, 7).unwrap();
    fails(rig.memset(small + 1, 8), "overrun an allocation of 8");
    fails(rig.memset(0, 1), "no address of the device");
    fails(rig.device.queue(Work::Copy { to: small, from: large, bytes: 9 }, stream), "the destination");
    fails(rig.device.queue(Work::Copy { to: large, from: small, bytes: 9 }, stream), "the source");
    fails(rig.device.upload(small, &[0; 9], stream), "overrun");
    fails(rig.device.download(&mut [0; 9], small, stream), "overrun");
}

#[test]
fn a_matmuls_operands_must_stay_within_their_allocations() {
    let mut rig = Rig::new();
    let blas = rig.blas();
    let gemm = rig.gemm();
    rig.device.gemm(blas, gemm).unwrap();
    fails(rig.device.gemm(blas, Gemm { a: Operand { leading_dimension: 3, ..gemm.a }, ..gemm }), "A: 22 bytes");
    fails(rig.device.gemm(blas, Gemm { n: 4, ..gemm }), "B: 32 bytes");
    fails(rig.device.gemm(blas, Gemm { c: Operand { element_bytes: 4, ..gemm.c }, ..gemm }), "C: 24 bytes");
    fails(rig.device.gemm(blas, Gemm { batch: 2, c: Operand { batch_stride: 6, ..gemm.c }, ..gemm }), "C: 24 bytes");
    fails(rig.device.gemm(blas, Gemm { a: Operand { is_transposed: true, ..gemm.a }, ..gemm }), "leading dimension");
}

#[test]
fn a_kernels_arguments_must_be_large_enough_and_aligned() {
    let mut rig = Rig::new();
    let row = rig.allocate(16);
    let table = rig.allocate(48);
    fails(rig.launch("copy_chunks", &[row, table, 2]), "copy_chunks: to: 32 bytes");
    fails(rig.launch("copy_chunks", &[row, table + 8, 1]), "from is not aligned to 16 bytes");
    fails(rig.launch("copy_chunks", &[row, 0, 1]), "from: 0x0 is no address");
    let [last, beyond] = [2, 3].map(|id| rig.upload(&[id]));
    rig.launch("look_up", &[row, table, last, 0, 8]).unwrap();
    fails(rig.launch("look_up", &[row, table, beyond, 0, 8]), "table: 64 bytes");
    let [every_third, every_fourth] = [3, 4].map(|stride| rig.upload(&[4, 0, stride, 0]));
    rig.launch("uneg_f32", &[4, 1, every_third, table, row]).unwrap();
    fails(rig.launch("uneg_f32", &[4, 1, every_fourth, table, row]), "x: 52 bytes");
}

#[test]
fn a_replay_checks_the_table_that_was_copied_in_since_the_capture() {
    let mut rig = Rig::new();
    let result = rig.allocate(32);
    let lse = rig.allocate(4);
    let qkv = rig.allocate(48);
    let two_blocks = rig.allocate(2 * 32 * 32);
    let table = rig.allocate(40);
    let decode =
        |rig: &mut Rig| rig.launch("decode_128", &[result, lse, two_blocks, qkv, table, 0, 1, 1, 1, 8, 99]).unwrap();
    let graph = rig.capture(decode).unwrap();
    let mut replay_in = |block| {
        let words = rig.upload(&[0, 6, 5, 9, 6, 1, 0, 5, 0, block]);
        rig.launch("copy2d_u32", &[words, table, 1, 10, 10, 10]).unwrap();
        rig.device.replay(graph, rig.stream)
    };
    replay_in(1).unwrap();
    fails(replay_in(2), "decode_128: pool:");
}

#[test]
fn memory_is_freed_once_and_then_left_alone() {
    let mut rig = Rig::new();
    let buffer = rig.allocate(8);
    fails(rig.free(buffer + 1), "not the start of an allocation");
    rig.free(buffer).unwrap();
    rig.allocate(8);
    fails(rig.memset(buffer, 1), "used after its free");
    fails(rig.free(buffer), "freed twice");
}

#[test]
fn what_is_left_at_the_end_is_a_leak() {
    let mut device = Device::new(Settings::default());
    let stream = device.create_stream();
    let buffer = device.allocate(8, Some(stream)).unwrap();
    fails(device.check_leaks(), "1 allocations of 8 bytes");
    device.free(buffer, Some(stream)).unwrap();
    fails(device.check_leaks(), "stream");
    device.destroy(stream, "stream").unwrap();
    device.check_leaks().unwrap();
    fails(device.synchronize(stream), "no live stream");
}

#[test]
fn a_graph_needs_its_memory_for_as_long_as_it_lives() {
    let mut rig = Rig::new();
    let buffer = rig.allocate(8);
    let graph = rig.capture(|rig| rig.memset(buffer + 4, 4).unwrap()).unwrap();
    fails(rig.free(buffer), "a live graph uses it");
    rig.device.destroy(graph, "executable graph").unwrap();
    rig.free(buffer).unwrap();
}

#[test]
fn a_capture_is_spoiled_by_all_that_a_graph_cannot_hold() {
    type Call = fn(&mut Rig, u64) -> Outcome;
    let calls: [(Call, &str); 11] = [
        (|rig, _| rig.device.synchronize(rig.stream), "a wait on a stream"),
        (|rig, buffer| rig.device.upload(buffer, &[0], rig.stream), "an upload"),
        (|rig, buffer| rig.device.download(&mut [0], buffer, rig.stream), "a download"),
        (|rig, _| rig.device.allocate(1, Some(rig.stream)).map(drop), "an allocation on a stream"),
        (|rig, _| rig.device.allocate(1, None).map(drop), "an allocation on a thread"),
        (|rig, buffer| rig.free(buffer), "a free"),
        (|rig, _| rig.device.begin_capture(rig.stream), "a second capture"),
        (|rig, buffer| rig.on_another_thread(|rig| rig.memset(buffer, 1)), "another thread is capturing"),
        (|rig, _| rig.on_another_thread(|rig| rig.device.synchronize_context()), "the whole context"),
        (|rig, buffer| rig.on_another_thread(|rig| rig.device.free(buffer, None)), "the whole context"),
        (|rig, _| rig.on_another_thread(|rig| rig.device.load_module(&fatbin(&OURS)).map(drop)), "the whole context"),
    ];
    for (call, words) in calls {
        let mut rig = Rig::new();
        let buffer = rig.allocate(8);
        let captured = rig.capture(|rig| fails(call(rig, buffer), words));
        assert_eq!(captured.unwrap_err().code, Code::CaptureInvalidated, "{words}");
        call(&mut rig, buffer).unwrap();
    }
}

#[test]
fn another_thread_may_use_its_own_stream_but_not_end_the_capture() {
    let mut rig = Rig::new();
    let own = rig.device.create_stream();
    let work = |rig: &mut Rig| rig.device.allocate(8, Some(own)).and_then(|_| rig.device.synchronize(own));
    rig.capture(|rig| rig.on_another_thread(work).unwrap()).unwrap();
    rig.device.begin_capture(rig.stream).unwrap();
    fails(rig.on_another_thread(|rig| rig.device.end_capture(rig.stream)), "another thread began");
}

#[test]
fn a_captured_matmul_needs_a_workspace() {
    let mut rig = Rig::new();
    let blas = rig.blas();
    let gemm = rig.gemm();
    rig.capture(|rig| fails(rig.device.gemm(blas, gemm), "for want of a workspace")).unwrap_err();
    let workspace = rig.allocate(256);
    rig.device.set_blas_workspace(blas, workspace, 256).unwrap();
    rig.capture(|rig| rig.device.gemm(blas, gemm).unwrap()).unwrap();
}

#[test]
fn candles_kernels_end_at_32_bits() {
    let mut rig = Rig::new();
    let count = (1 << 32) + 5;
    let [from, to] = [(); 2].map(|()| rig.allocate(4 * count));
    rig.launch("const_set_f32", &[u32::MAX.into(), 1, 0, 0, to]).unwrap();
    fails(rig.launch("const_set_f32", &[1 << 32, 1, 0, 0, to]), "meets 4294967296 elements");
    rig.launch("copy2d_u32", &[from + (4 << 32), to, 1, 5, 5, 5]).unwrap();
    fails(rig.launch("copy2d_u32", &[from, to, 1, 5, 5, 5]), "leaves out 4294967296 elements");
    fails(rig.launch("copy2d_u32", &[from, to, 3, 2, 2, 1 << 31]), "meets 4294967298 elements");
}

#[test]
fn the_card_can_be_full_or_lack_memory_pools() {
    let mut rig = Rig::with(Settings { memory_bytes: 100, ..Settings::default() });
    let buffer = rig.allocate(60);
    assert_eq!(rig.device.allocate(41, Some(rig.stream)).unwrap_err().code, Code::OutOfMemory);
    rig.free(buffer).unwrap();
    rig.allocate(100);

    let mut rig = Rig::with(Settings { has_memory_pools: false, ..Settings::default() });
    fails(rig.device.allocate(1, Some(rig.stream)), "no memory pools");
    rig.device.allocate(1, None).unwrap();
}

#[test]
fn an_illegal_address_shows_at_the_next_wait_and_stays() {
    let faulty_kernel = Some(FaultyKernel { name: "copy_chunks".into(), sound_launches: 1 });
    let mut rig = Rig::with(Settings { faulty_kernel, ..Settings::default() });
    let buffer = rig.allocate(16);
    rig.launch("copy_chunks", &[buffer, buffer, 1]).unwrap();
    rig.device.synchronize(rig.stream).unwrap();
    rig.launch("copy_chunks", &[buffer, buffer, 1]).unwrap();
    rig.device.check_health().unwrap();
    assert_eq!(rig.device.synchronize(rig.stream).unwrap_err().code, Code::IllegalAddress);
    assert_eq!(rig.device.check_health().unwrap_err().code, Code::IllegalAddress);
}

#[test]
fn a_decoding_step_counts_its_replay_and_what_surrounds_it() {
    let mut rig = Rig::new();
    let [draws, tokens, statistics, logits] = [8, 8, 16, 80].map(|bytes| rig.allocate(bytes));
    let two_rows = Geometry { grid: [2, 1, 1], ..ONE_BLOCK };
    let arguments = [tokens, statistics, logits, draws, 10, 0, 0, 0, 0];
    let graph = rig.capture(|rig| rig.launch_as("sample", two_rows, &arguments).unwrap()).unwrap();
    for _ in 0..3 {
        let fresh = rig.upload(&[0.25, 0.75].map(f32::to_bits));
        rig.device.queue(Work::Copy { to: draws, from: fresh, bytes: 8 }, rig.stream).unwrap();
        rig.device.replay(graph, rig.stream).unwrap();
        let mut sampled = [0; 8];
        rig.device.download(&mut sampled, tokens, rig.stream).unwrap();
        assert_eq!(sampled, [2, 0, 0, 0, 7, 0, 0, 0]);
    }
    let report = Report { events: rig.device.take_events() };
    assert_eq!(report.count(|event| matches!(event, Event::Replay(_))), 3);
    let [_, step] = &report.decoding_steps()[..] else { panic!("only the first follows the capture") };
    assert_eq!([step.launches(), step.bytes_read(), step.bytes_written()], [2, 8 + 80 + 8, 8 + 8 + 16]);
    assert_eq!([step.bytes_uploaded, step.of("copy").bytes_uploaded, step.waits], [8, 8, 1]);
    assert_eq!(step.of("sample").grids, [[2, 1, 1]]);
}
