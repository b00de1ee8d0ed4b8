//! Copies bytes both ways on an upgraded connection.

use std::time::Duration;

use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, copy, sink, split},
    time::timeout,
};

/// How long a caller has to hang up after the server has.
const PARTING: Duration = Duration::from_secs(30);

/// Either side may hang up at any time, and that is the normal end. All that the server sent
/// reaches the caller, even if a last ping of the caller's finds the server gone.
pub async fn splice(caller: impl AsyncRead + AsyncWrite, server: impl AsyncRead + AsyncWrite) {
    let (mut from_caller, mut to_caller) = split(caller);
    let (mut from_server, mut to_server) = split(server);
    let mut up = std::pin::pin!(async {
        _ = copy(&mut from_caller, &mut to_server).await;
        _ = to_server.shutdown().await;
        // Closing a socket with unread bytes resets it, which discards what is still on its way.
        _ = copy(&mut from_caller, &mut sink()).await;
    });
    let mut down = std::pin::pin!(async {
        _ = copy(&mut from_server, &mut to_caller).await;
        _ = to_caller.shutdown().await;
    });
    tokio::select! {
        () = &mut up => down.await,
        () = &mut down => drop(timeout(PARTING, up).await),
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, duplex};

    use super::*;

    #[tokio::test]
    async fn a_late_ping_does_not_cut_the_answer_short() {
        let (mut caller, near) = duplex(16);
        let (mut server, far) = duplex(100_000);
        server.write_all(&[7; 100_000]).await.unwrap();
        drop(server);
        caller.write_all(b"ping").await.unwrap();
        tokio::spawn(splice(near, far));
        assert_eq!(caller.read_to_end(&mut vec![]).await.unwrap(), 100_000);
    }
}
