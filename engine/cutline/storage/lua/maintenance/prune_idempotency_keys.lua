-- Deletes a shard's expired idempotency keys.
-- Keys and arguments: see shard.lua. Request: limit. Payload: the number of keys deleted.
local shard = require("shard")
local common = require("common")
local idempotency = require("idempotency")

if shard.is_redefined() then
  return common.reject_request("redefined")
end
local pruned_count = idempotency.prune_keys(shard.request.limit)
if redis.call("EXISTS", shard.key_prefix .. "idempotency") == 0 then
  redis.call("HDEL", shard.key_prefix .. "writers", "keyed")
end
return cmsgpack.pack({ "ok", {}, pruned_count })
