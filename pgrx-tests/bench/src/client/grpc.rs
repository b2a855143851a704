//! gRPC over HTTP/2, driven by the calling thread.

use std::error::Error;

use beehive_tests::PATIENCE;
use bytes::{Buf, BufMut, Bytes, BytesMut};
use h2::client::{ResponseFuture, SendRequest};
use h2::{RecvStream, SendStream};
use prost::Message;
use tokio::runtime::{Builder, Runtime};

type Outcome<T> = Result<T, Box<dyn Error>>;

/// Before each message: whether it is compressed, and its length.
const PREFIX: usize = 5;

pub struct Grpc {
    runtime: Runtime,
    connection: SendRequest<Bytes>,
}

/// A call that stays open, with one reply to each request.
pub struct Stream {
    method: &'static str,
    requests: SendStream<Bytes>,
    response: ResponseFuture,
    replies: Option<RecvStream>,
}

impl Grpc {
    pub fn connect(port: u16) -> Outcome<Self> {
        let socket = super::connect(port)?;
        socket.set_nonblocking(true)?;
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (connection, driver) = wait_for(&runtime, async {
            Ok(h2::client::handshake(tokio::net::TcpStream::from_std(socket)?).await?)
        })?;
        runtime.spawn(driver);
        Ok(Self {
            runtime,
            connection,
        })
    }

    /// A call of one request and one reply, which must end with the status OK.
    pub fn call<R: Message + Default>(
        &mut self,
        method: &'static str,
        request: &impl Message,
    ) -> R {
        let mut stream = self.open(method);
        let reply = wait_for(&self.runtime, async {
            stream.requests.send_data(frame(request), true)?;
            let reply = stream.reply().await?;
            match stream.body().await?.trailers().await? {
                Some(trailers) if trailers["grpc-status"] == "0" => Ok(reply),
                trailers => Err(format!("ended with {trailers:?}").into()),
            }
        });
        reply.unwrap_or_else(|error| panic!("{method}: {error}"))
    }

    pub fn open(&mut self, method: &'static str) -> Stream {
        let request = http::Request::post(format!("http://127.0.0.1{method}"))
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .body(())
            .expect("a request");
        let opened = self.connection.send_request(request, false);
        let (response, requests) = opened.unwrap_or_else(|error| panic!("{method}: {error}"));
        Stream {
            method,
            requests,
            response,
            replies: None,
        }
    }

    pub fn exchange<R: Message + Default>(&self, stream: &mut Stream, request: &impl Message) -> R {
        let reply = wait_for(&self.runtime, async {
            stream.requests.send_data(frame(request), false)?;
            stream.reply().await
        });
        reply.unwrap_or_else(|error| panic!("{}: {error}", stream.method))
    }
}

impl Stream {
    async fn body(&mut self) -> Outcome<&mut RecvStream> {
        let body = match self.replies.take() {
            Some(body) => body,
            None => {
                let response = (&mut self.response).await?;
                // A call that fails outright has its status among the headers.
                if response.headers().contains_key("grpc-status") {
                    return Err(format!("ended with {:?}", response.headers()).into());
                }
                response.into_body()
            }
        };
        Ok(self.replies.insert(body))
    }

    async fn reply<R: Message + Default>(&mut self) -> Outcome<R> {
        let body = self.body().await?;
        let mut bytes = Vec::new();
        while bytes.len() < PREFIX || bytes.len() < PREFIX + (&bytes[1..]).get_u32() as usize {
            let chunk = body.data().await.ok_or("ended without a reply")??;
            body.flow_control().release_capacity(chunk.len())?;
            bytes.extend_from_slice(&chunk);
        }
        Ok(R::decode(&bytes[PREFIX..])?)
    }
}

fn frame(message: &impl Message) -> Bytes {
    let length = message.encoded_len();
    let mut bytes = BytesMut::with_capacity(PREFIX + length);
    bytes.put_u8(0);
    bytes.put_u32(length as u32);
    message.encode(&mut bytes).expect("the buffer grows");
    bytes.freeze()
}

fn wait_for<T>(runtime: &Runtime, work: impl Future<Output = Outcome<T>>) -> Outcome<T> {
    runtime.block_on(async { tokio::time::timeout(PATIENCE, work).await? })
}
