//! One case, set up: its origin, and the proxies' configuration before it.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;

use anyhow::Result;

use super::{Case, Files, Method, tunnel};
use crate::launch::{Process, Programs, Setup, free_address, start_instant};

pub struct Stage<'a> {
    pub origin: Process,
    /// A backend that never answers keeps the one seat taken.
    _silent: TcpListener,
    upstream: SocketAddr,
    policy: String,
    case: Case,
    programs: &'a Programs,
    files: &'a Path,
}

impl<'a> Stage<'a> {
    pub fn new(method: &'a Method, case: Case, files: &'a Files) -> Result<Self> {
        let (programs, files) = (&method.programs, files.path());
        let silent = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let origin = start_instant(programs, case.shape, files)?;
        origin.pin(method.load_core)?;
        Ok(Self {
            upstream: match case.shape {
                shape if shape.full => silent.local_addr()?,
                shape if shape.defer => free_address()?,
                shape if shape.tunnel => tunnel::start_echo(method.load_core)?,
                _ => origin.address,
            },
            policy: case.policy(files)?,
            origin,
            _silent: silent,
            case,
            programs,
            files,
        })
    }

    pub fn setup(&self) -> Setup<'_> {
        Setup {
            programs: self.programs,
            upstream: self.upstream,
            policy: &self.policy,
            limits: None,
            shape: self.case.shape,
            files: self.files,
        }
    }
}
