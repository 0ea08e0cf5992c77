-- Reserves a code for each label, on the first shard. See segment_values.lua. A code is derived from the
-- label's hash, so a code that a failover has lost is allocated to the same value again.
-- Keys and arguments: see shard.lua. Request:
--   labels       the labels to register
--   token        unless it is empty, owns each new reservation until another caller requests that label
--   replicated   the labels come from another region
-- Payload: for each label, {its segment or a longer string with the reason for rejection, whether the token
-- owns it}.
local shard = require("shard")
local common = require("common")
local rules = require("segment_rules")
local segment_values = require("segment_values")

if shard.is_redefined() then
  return common.reject_request("redefined")
end
-- The codes 0 and 65535 have other meanings in membership.lua.
local LAST_CODE = 65534
-- Another region has already accepted a `replicated` value, and rejecting it would make the regions diverge.
local MAX_VALUES = shard.request.replicated and 60000 or 10000

local token = shard.request.token

local function count_labels(key, number)
  return tonumber(redis.call("HGET", key, string.char(number))) or 0
end

local function allocate_segment(label)
  local name_end = string.find(label, "\0", 1, true)
  local number = rules.names and rules.names[string.sub(label, 1, name_end - 1)]
  if not number then
    return "no dimension"
  elseif name_end == #label then
    return string.char(number, 255, 255)
  elseif
    count_labels(segment_values.KEY, number) + count_labels(segment_values.RESERVED_KEY, number) >= MAX_VALUES
  then
    return "too many values"
  end
  local code = tonumber(string.sub(redis.sha1hex(label), 1, 8), 16)
  local segment
  repeat
    code = code % LAST_CODE + 1
    segment = struct.pack(">BH", number, code)
  until redis.call("HEXISTS", segment_values.KEY, segment)
      + redis.call("HEXISTS", segment_values.RESERVED_KEY, segment)
    == 0
  segment_values.store_label(segment_values.RESERVED_KEY, label, segment)
  redis.call("HSET", segment_values.OWNERS_KEY, segment, token)
  return segment
end

local results = {}
for i, label in ipairs(shard.request.labels) do
  local segment = redis.call("HGET", segment_values.KEY, label)
    or redis.call("HGET", segment_values.RESERVED_KEY, label)
  segment = segment or allocate_segment(label)
  local is_owned = token ~= "" and redis.call("HGET", segment_values.OWNERS_KEY, segment) == token
  if not is_owned then
    redis.call("HDEL", segment_values.OWNERS_KEY, segment)
  end
  results[i] = { segment, is_owned }
end
return cmsgpack.pack({ "ok", {}, results })
