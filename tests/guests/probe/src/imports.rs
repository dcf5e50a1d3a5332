//! The imports that the SDK does not wrap, with the few WASI functions that the probe calls.

wit_bindgen::generate!({
    path: "../../../wit",
    inline: "
        package rollout:probe;

        world probe {
            import rollout:plugin/log@0.1.0;
            import rollout:plugin/files@0.1.0;
            import rollout:plugin/models@0.1.0;
            import wasi:cli/environment@0.2.0;
            import wasi:clocks/monotonic-clock@0.2.0;
            import wasi:random/random@0.2.0;
        }

        package wasi:cli@0.2.0 {
            interface environment { get-environment: func() -> list<tuple<string, string>>; }
        }

        package wasi:io@0.2.0 {
            interface poll { resource pollable { block: func(); } }
        }

        package wasi:clocks@0.2.0 {
            interface monotonic-clock {
                use wasi:io/poll@0.2.0.{pollable};
                now: func() -> u64;
                subscribe-duration: func(nanoseconds: u64) -> pollable;
            }
        }

        package wasi:random@0.2.0 {
            interface random { get-random-u64: func() -> u64; }
        }
    ",
    world: "rollout:probe/probe",
    generate_all,
});
