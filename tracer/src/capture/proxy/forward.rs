//! The way of one request through the proxy.

use std::{convert::Infallible, sync::Arc};

use http::{HeaderValue, Method, Request, Response, StatusCode, Version, header};
use hyper::{body::Incoming, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;

use super::{
    Proxy,
    identity::{self, Caller, Stripped, Wish, upgrade_of},
    listen::Peer,
    observe::{Exchange, Observed},
    refusal::Refusal,
    splice::splice,
    upstream::{Replay, Sharing, Stream},
};

/// Dropping the future cancels the request upstream, and records it.
pub async fn handle(
    proxy: Arc<Proxy>,
    peer: Arc<Peer>,
    mut request: Request<Incoming>,
) -> Result<Response<Observed>, Infallible> {
    let upgrade = (request.version() == Version::HTTP_11 && upgrade_of(request.headers()).is_some())
        .then(|| hyper::upgrade::on(&mut request));
    let request = request.map(Replay::new);
    let mut exchange = Exchange::begin(proxy.clone(), peer.clone(), &request);
    let (mut response, stream) = match forward(&proxy, &peer, request, &mut exchange).await {
        Ok(answer) => answer,
        Err(refusal) => return Ok(exchange.refuse(&refusal)),
    };
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let Some(caller) = upgrade else {
            return Ok(exchange.refuse(&Refusal::broken("the API server switched protocols unasked")));
        };
        tokio::spawn(join(caller, hyper::upgrade::on(&mut response), peer));
    } else {
        for name in [
            header::CONNECTION,
            header::TRANSFER_ENCODING,
            header::UPGRADE,
            header::HeaderName::from_static("keep-alive"),
        ] {
            response.headers_mut().remove(name);
        }
    }
    Ok(exchange.answer(response, stream))
}

async fn forward(
    proxy: &Proxy,
    peer: &Peer,
    mut request: Request<Replay>,
    exchange: &mut Exchange,
) -> Result<(Response<Incoming>, Stream), Refusal> {
    // Identity is read before anything is stripped, so that `Connection` cannot hide a part of it.
    let trust = proxy.trust.read().clone();
    let caller = trust.identify(peer.presented.as_ref(), request.headers())?;
    let user = match &caller {
        Caller::Certificate(user) => Some(user.clone()),
        Caller::Token(bearer) => Box::pin(proxy.tokens.user(bearer, &proxy.open)).await,
        Caller::Anonymous => Some(identity::anonymous()),
    };
    exchange.identify(user.clone());
    let wish = Wish::of(request.headers())?;
    if request.method() == Method::CONNECT || !request.uri().path().starts_with('/') {
        return Err(Refusal::new(StatusCode::BAD_REQUEST, "whodid proxy: the request has no path"));
    }
    if user.is_some() && !matches!(caller, Caller::Anonymous) {
        exchange.learn_aggregation(&trust.client).await;
    }

    add_forwarded_for(&mut request, peer);
    let request = Stripped::new(request, &trust.header_names);
    match caller {
        Caller::Certificate(user) => {
            let voucher = trust.voucher.as_ref().map_err(Refusal::unavailable)?;
            let vouched = voucher.vouch(&user, wish.as_ref()).await?;
            exchange.send(wish.as_ref(), voucher.reviews(), trust.minor_version);
            let answer = voucher.send(request, vouched).await?;
            if answer.0.status() == StatusCode::UNAUTHORIZED {
                proxy.credential_refused.notify_one();
            }
            Ok(answer)
        }
        Caller::Token(_) | Caller::Anonymous => {
            let bearer = if let Caller::Token(bearer) = &caller { Some(bearer) } else { None };
            let sharing = if bearer.is_some() && user.is_some() { Sharing::Multiplexed } else { Sharing::Exclusive };
            exchange.send(wish.as_ref(), false, trust.minor_version);
            proxy.open.send(request.for_caller(bearer, wish.as_ref()), sharing).await
        }
    }
}

/// Lets the server's own logs name the caller's address. It reads only the first such header.
fn add_forwarded_for(request: &mut Request<Replay>, peer: &Peer) {
    const NAME: &str = "x-forwarded-for";
    let mut hops = request.headers().get(NAME).map(|earlier| [earlier.as_bytes(), b", "].concat()).unwrap_or_default();
    hops.extend(peer.address.ip().to_canonical().to_string().as_bytes());
    if let Ok(value) = HeaderValue::from_bytes(&hops) {
        request.headers_mut().insert(NAME, value);
    }
}

/// `_peer` keeps the connection counted against the limit.
async fn join(caller: OnUpgrade, server: OnUpgrade, _peer: Arc<Peer>) {
    if let Ok((caller, server)) = tokio::try_join!(caller, server) {
        splice(TokioIo::new(caller), TokioIo::new(server)).await;
    }
}
