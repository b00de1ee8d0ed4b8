//! The way of one request through the proxy.

use std::{convert::Infallible, sync::Arc};

use http::{HeaderValue, Method, Request, Response, StatusCode, Version, header};
use hyper::{body::Incoming, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;

use super::{
    error::ProxyError,
    identity::{self, Caller, Checker, Impersonation, Stripped, upgrade_of},
    observe::{Exchange, ResponseBody},
    peer::Peer,
    splice::splice,
    state::Proxy,
    upstream::{Answer, RequestBody, Sharing},
};

/// Dropping the future cancels the request upstream, and records it.
pub async fn handle(
    proxy: Arc<Proxy>,
    peer: Arc<Peer>,
    mut request: Request<Incoming>,
) -> Result<Response<ResponseBody>, Infallible> {
    let upgrade = (request.version() == Version::HTTP_11 && upgrade_of(request.headers()).is_some())
        .then(|| hyper::upgrade::on(&mut request));
    let request = request.map(|body| RequestBody::new(body, &proxy.copy_budget));
    let mut exchange = Exchange::begin(proxy.clone(), peer.clone(), &request);
    let mut answer = match forward(&proxy, &peer, request, &mut exchange).await {
        Ok(answer) => answer,
        Err(error) => return Ok(ResponseBody::of_error(&error, exchange)),
    };
    if answer.response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let Some(caller) = upgrade else {
            let error = ProxyError::broken("the API server switched protocols unasked");
            return Ok(ResponseBody::of_error(&error, exchange));
        };
        tokio::spawn(join(caller, hyper::upgrade::on(&mut answer.response), peer));
    } else {
        for name in [
            header::CONNECTION,
            header::TRANSFER_ENCODING,
            header::UPGRADE,
            header::HeaderName::from_static("keep-alive"),
        ] {
            answer.response.headers_mut().remove(name);
        }
    }
    Ok(ResponseBody::of_answer(answer, exchange))
}

async fn forward(
    proxy: &Proxy,
    peer: &Peer,
    mut request: Request<RequestBody>,
    exchange: &mut Exchange,
) -> Result<Answer, ProxyError> {
    // Identity is read before anything is stripped, so that `Connection` cannot hide a part of it.
    let trust = proxy.trust.read().clone();
    let caller = trust.identify(peer.presented.as_ref(), request.headers())?;
    let user = match &caller {
        Caller::Certificate(user) => Some(user.clone()),
        Caller::Token(bearer) => Box::pin(proxy.tokens.user(bearer, &proxy.open)).await,
        Caller::Anonymous => Some(identity::anonymous()),
    };
    exchange.identify(user.clone());
    let impersonation = Impersonation::of(request.headers())?;
    if request.method() == Method::CONNECT || !request.uri().path().starts_with('/') {
        return Err(ProxyError::new(StatusCode::BAD_REQUEST, "whodid proxy: the request has no path"));
    }
    if user.is_some() && !matches!(caller, Caller::Anonymous) {
        exchange.learn_backend(&trust.client).await;
    }

    add_forwarded_for(&mut request, peer);
    let request = Stripped::new(request, &trust.header_names);
    match caller {
        Caller::Certificate(user) => {
            let voucher = trust.voucher.as_ref().map_err(ProxyError::unavailable)?;
            let vouched = voucher.vouch(&user, impersonation.as_ref()).await?;
            exchange.send(impersonation.as_ref(), voucher.checker(), trust.minor_version);
            let answer = voucher.send(request, vouched).await?;
            if answer.response.status() == StatusCode::UNAUTHORIZED {
                proxy.credential_refused.notify_one();
            }
            Ok(answer)
        }
        Caller::Token(_) | Caller::Anonymous => {
            let bearer = if let Caller::Token(bearer) = &caller { Some(bearer) } else { None };
            let sharing = if bearer.is_some() && user.is_some() { Sharing::Multiplexed } else { Sharing::Exclusive };
            exchange.send(impersonation.as_ref(), Checker::Server, trust.minor_version);
            proxy.open.send(request.for_caller(bearer, impersonation.as_ref()), sharing).await
        }
    }
}

/// Lets the server's own logs name the caller's address. It reads only the first such header.
fn add_forwarded_for(request: &mut Request<RequestBody>, peer: &Peer) {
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
