//! `engine serve`: an environment plugin as an OpenEnv server.

mod connections;
mod protocol;
mod routes;
mod server;
mod socket;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::value_parser;
use tokio::{net::TcpListener, runtime, sync::Semaphore};

use self::server::Server;
use crate::error::UsageError;
use crate::output::{note, print_result, report};
use crate::settings::EnvironmentArgs;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    environment: EnvironmentArgs,
    /// The address to listen on. The server has no authentication
    #[arg(long, value_name = "IP", default_value_t = Ipv4Addr::LOCALHOST.into())]
    host: IpAddr,
    /// 0 takes any free port
    #[arg(long, value_name = "N", default_value_t = 8000)]
    port: u16,
    /// How many sessions may be open at once
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = value_parser!(u16).range(1..))]
    max_sessions: u16,
    /// Close a session that sends no request for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 600, value_parser = value_parser!(u32).range(1..))]
    idle_timeout: u32,
    /// Close a session that sends a longer message
    #[arg(long, value_name = "N", default_value_t = 1 << 20, value_parser = value_parser!(u32).range(1..))]
    max_message_bytes: u32,
}

pub fn execute(args: Args) -> Result<()> {
    let host = args.environment.load()?;
    if host.is_remote() {
        return Err(UsageError("`env` is a server already. Give an environment plugin to serve".into()).into());
    }
    let server = Arc::new(Server {
        // Episodes borrow it on the runtime's threads, and it serves until the process ends.
        host: Box::leak(Box::new(host)),
        slots: Semaphore::new(args.max_sessions.into()),
        max_sessions: args.max_sessions.into(),
        idle_timeout: Duration::from_secs(args.idle_timeout.into()),
        max_message_bytes: args.max_message_bytes as usize,
    });
    // This thread only moves messages. The plugin's calls run on the runtime's blocking threads.
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(listen(&server, SocketAddr::new(args.host, args.port)))
}

async fn listen(server: &Arc<Server>, address: SocketAddr) -> Result<()> {
    let listener = TcpListener::bind(address).await;
    let listener = listener.with_context(|| format!("cannot listen on {address} (see --host and --port)"))?;
    if !address.ip().is_loopback() {
        report("warning: the server has no authentication, so anyone who can reach it can play");
    }
    note(&format!("Serving `{}` to at most {} sessions.", server.host.name(), server.max_sessions));
    print_result(&format!("http://{}", listener.local_addr()?))?;
    connections::accept(listener, routes::router(Arc::clone(server)), server.max_sessions).await
}
