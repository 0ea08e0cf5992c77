-- Resolves a write whose reply was lost. If the write has not been applied, it can no longer be.
-- Keys and arguments: see shard.lua. Request: the write's writer, sequence and sent.
-- Payload: the write's result, or false if it was not applied.
local shard = require("shard")
local common = require("common")
local writers = require("writers")

if shard.is_redefined() then
  return common.reject_request("redefined")
end
local request = shard.request
local status, result = writers.check_write(request.writer, request.sequence, request.sent)
if status == "expired" then
  return common.reject_request("forgotten")
end
result = status == "resent" and result
writers.record_result(request.writer, request.sequence, result)
return cmsgpack.pack({ "ok", {}, result })
