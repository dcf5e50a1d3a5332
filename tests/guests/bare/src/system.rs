//! The commands that use WASI: directly, or as `std-*` through the standard library, which needs wasm32-wasip2.

use std::{fmt::Debug, mem, time::Duration};

use wasip2::{
    cli::{stderr, stdout},
    clocks::{monotonic_clock, wall_clock},
    filesystem::{
        preopens,
        types::{Descriptor, DescriptorFlags, OpenFlags, PathFlags},
    },
    io::poll,
    random::random,
    sockets::{
        instance_network::instance_network,
        network::{IpAddressFamily, IpSocketAddress, Ipv4SocketAddress},
        tcp_create_socket::create_tcp_socket,
        udp_create_socket::create_udp_socket,
    },
};

use crate::commands::number;

pub fn obey(verb: &str, argument: &str) -> Result<String, String> {
    let timer = |milliseconds: &str| monotonic_clock::subscribe_duration(number::<u64>(milliseconds) * 1_000_000);
    match verb {
        "out" => stdout::get_stdout().blocking_write_and_flush(argument.as_bytes()).map_err(debug)?,
        "err" => stderr::get_stderr().blocking_write_and_flush(argument.as_bytes()).map_err(debug)?,
        "out-lines" | "out-kib" => {
            let stream = stdout::get_stdout();
            let piece = if verb == "out-kib" { &[b'x'; 1024][..] } else { b"x\n" };
            (0..number(argument)).try_for_each(|_: u32| stream.blocking_write_and_flush(piece)).map_err(debug)?;
        }
        "out-zeroes" => stdout::get_stdout().write_zeroes(number(argument)).map_err(debug)?,
        "sleep" => timer(argument).block(),
        "race" => {
            let timers: Vec<_> = argument.split(' ').map(timer).collect();
            return Ok(debug(poll::poll(&timers.iter().collect::<Vec<_>>())));
        }
        "spin" => {
            let timer = timer(argument);
            return Ok(std::iter::repeat_with(|| timer.ready()).take_while(|ready| !ready).count().to_string());
        }
        "now-ms" => return Ok((monotonic_clock::now() / 1_000_000).to_string()),
        "date" => return Ok(wall_clock::now().seconds.to_string()),
        "random" => return Ok(random::get_random_u64().to_string()),
        "random-kib" => drop(random::get_random_bytes(number::<u64>(argument) << 10)),
        "handles" => (0..number(argument)).for_each(|_: u32| mem::forget(stdout::get_stdout())),
        "cat" => {
            let (bytes, _) = open(argument, OpenFlags::empty(), DescriptorFlags::READ)?.read(1024, 0).map_err(debug)?;
            return String::from_utf8(bytes).map_err(debug);
        }
        "create" => drop(open(argument, OpenFlags::CREATE, DescriptorFlags::WRITE)?),
        "remove" => folder()?.unlink_file_at(argument).map_err(debug)?,
        "ls" => {
            let listing = folder()?.read_directory().map_err(debug)?;
            let names = std::iter::from_fn(|| Some(listing.read_directory_entry().unwrap()?.name));
            return Ok(names.collect::<Vec<_>>().join(" "));
        }
        "times" => {
            let by_path = folder()?.stat_at(PathFlags::empty(), argument).map_err(debug)?;
            let by_handle = open(argument, OpenFlags::empty(), DescriptorFlags::READ)?.stat().map_err(debug)?;
            let times = [by_path, by_handle]
                .map(|it| [it.data_access_timestamp, it.data_modification_timestamp, it.status_change_timestamp]);
            return Ok(times.iter().flatten().flatten().count().to_string());
        }
        // Only the stream is kept, and that holds the file open.
        "hold" => mem::forget(open(argument, OpenFlags::empty(), DescriptorFlags::READ)?.read_via_stream(0)),
        "tcp" => {
            let socket = create_tcp_socket(IpAddressFamily::Ipv4).map_err(debug)?;
            let address = IpSocketAddress::Ipv4(Ipv4SocketAddress { port: number(argument), address: (127, 0, 0, 1) });
            socket.start_connect(&instance_network(), address).map_err(debug)?;
            socket.subscribe().block();
        }
        "udp" => drop(create_udp_socket(IpAddressFamily::Ipv4).map_err(debug)?),
        "std-print" => println!("{argument}"),
        "std-cat" => return std::fs::read_to_string(argument).map_err(debug),
        "std-sleep" => std::thread::sleep(Duration::from_millis(number(argument))),
        "std-tcp" => return std::net::TcpStream::connect(("127.0.0.1", number(argument))).map_err(debug).map(debug),
        _ => return Err(format!("there is no command `{verb}`")),
    }
    Ok(String::new())
}

pub fn debug(value: impl Debug) -> String {
    format!("{value:?}")
}

fn folder() -> Result<Descriptor, String> {
    Ok(preopens::get_directories().pop().ok_or("no folder")?.0)
}

fn open(path: &str, how: OpenFlags, flags: DescriptorFlags) -> Result<Descriptor, String> {
    folder()?.open_at(PathFlags::SYMLINK_FOLLOW, path, how, flags).map_err(debug)
}
