-- Runs one step of freeing segment values on one shard. segment_values.lua describes the hashes.
-- Keys and arguments: see shard.lua. Request: `segments`, the caller's `token`, and an `action`:
--   mark      make the token the owner of each segment, until a write or a registration uses the segment
--   unlist    delete from `values` the segments that the token still owns. With `is_first_shard`, reserve
--             them.
--   release   delete the reservations that the token still owns
--   defer     set or clear the flag `is_deferred`, which asks the promoter for another attempt
-- If `revision` is given and is no longer the shard's, no segment is changed.
-- Payload: the number of segments changed.
local shard = require("shard")
local common = require("common")
local segment_values = require("segment_values")

if shard.is_redefined() then
  return common.reject_request("redefined")
end
local request, call, changed_count = shard.request, redis.call, 0
local action, is_current = request.action, not request.revision or request.revision == shard.rules.revision

local function apply_action(segment)
  local label, reserved_label =
    call("HGET", segment_values.KEY, segment), call("HGET", segment_values.RESERVED_KEY, segment)
  if action == "mark" then
    return (label or reserved_label) and call("HSET", segment_values.OWNERS_KEY, segment, request.token)
  elseif call("HGET", segment_values.OWNERS_KEY, segment) ~= request.token then
    return false
  elseif action == "unlist" and label then
    segment_values.delete_label(segment_values.KEY, label, segment)
    if request.is_first_shard then
      segment_values.store_label(segment_values.RESERVED_KEY, label, segment)
    else
      call("HDEL", segment_values.OWNERS_KEY, segment)
    end
    return true
  elseif action == "release" and reserved_label then
    segment_values.delete_label(segment_values.RESERVED_KEY, reserved_label, segment)
    return call("HDEL", segment_values.OWNERS_KEY, segment)
  end
end

if action == "defer" and request.is_deferred then
  call("HSET", segment_values.OWNERS_KEY, "deferred", 1)
elseif action == "defer" then
  call("HDEL", segment_values.OWNERS_KEY, "deferred")
end
for _, segment in ipairs(is_current and request.segments or {}) do
  changed_count = changed_count + (apply_action(segment) and 1 or 0)
end
-- Always write, so that a WAIT after a resend that changed nothing still covers the first attempt.
call("SET", KEYS[1], shard.rules.revision)
return cmsgpack.pack({ "ok", {}, changed_count })
