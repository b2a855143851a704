//! Loopback ports that parallel tests cannot take from each other.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

/// Below the range from which the kernel numbers outgoing connections.
const PORTS: Range<u32> = 20_000..32_000;

/// A TCP port reserved until this is dropped, even while its server is down.
///
/// The reservation is the UDP port of the same number: the kernel gives that to one socket only,
/// across processes, and takes it back if the process dies.
pub struct Port {
    number: u16,
    _reservation: UdpSocket,
}

impl Port {
    /// Reserves a port on which nothing listens.
    pub fn reserve() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let count = PORTS.end - PORTS.start;
        let first = std::process::id().wrapping_mul(97) % count;
        PORTS
            .map(|_| PORTS.start + (first + NEXT.fetch_add(1, Ordering::Relaxed)) % count)
            .find_map(|number| Self::try_reserve(number.try_into().ok()?))
            .expect("no free loopback port")
    }

    fn try_reserve(number: u16) -> Option<Self> {
        let reservation = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        // A child that another thread is spawning can keep this probe open for a moment, so the
        // port is proved free only once it refuses connections.
        drop(TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?);
        crate::eventually("the probe has let go of its port", || {
            std::net::TcpStream::connect((Ipv4Addr::LOCALHOST, number)).is_err()
        });
        Some(Self {
            number,
            _reservation: reservation,
        })
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.number
    }
}
