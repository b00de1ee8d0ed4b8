//! A relay on loopback that stands for a firewall in front of a port.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex, PoisonError},
    thread,
};

use anyhow::Result;

use crate::process::free_port;

#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    Accept,
    /// Nothing gets through, and nobody is told.
    Drop,
    /// Connections are closed.
    Reject,
}

#[derive(Clone)]
pub struct Gate {
    pub port: u16,
    rule: Arc<Mutex<Rule>>,
}

impl Gate {
    pub fn to(target: u16) -> Result<Self> {
        let gate = Self { port: free_port()?, rule: Arc::new(Mutex::new(Rule::Accept)) };
        let (listener, own) = (TcpListener::bind(("127.0.0.1", gate.port))?, gate.clone());
        thread::spawn(move || {
            for outer in listener.incoming().flatten() {
                let Ok(inner) = TcpStream::connect(("127.0.0.1", target)) else { continue };
                let (outer, inner) = (Arc::new(outer), Arc::new(inner));
                for (from, to) in [(outer.clone(), inner.clone()), (inner, outer)] {
                    let gate = own.clone();
                    thread::spawn(move || gate.relay(&from, &to));
                }
            }
        });
        Ok(gate)
    }

    pub fn set(&self, rule: Rule) {
        *self.rule.lock().unwrap_or_else(PoisonError::into_inner) = rule;
    }

    fn relay(&self, mut from: &TcpStream, mut to: &TcpStream) {
        _ = to.set_nodelay(true);
        let mut buffer = vec![0; 64 << 10];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            let rule = *self.rule.lock().unwrap_or_else(PoisonError::into_inner);
            if rule == Rule::Reject || (rule == Rule::Accept && to.write_all(&buffer[..count]).is_err()) {
                break;
            }
        }
        _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
    }
}
