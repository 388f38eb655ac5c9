// NNI's server has no password, listens on every interface, and has no setting for that. Node loads this file first.
const { Server } = require("net");
const listen = Server.prototype.listen;
Server.prototype.listen = function (port, ...rest) {
  return typeof port === "number" && rest.length === 0 ? listen.call(this, port, "127.0.0.1") : listen.call(this, port, ...rest);
};
