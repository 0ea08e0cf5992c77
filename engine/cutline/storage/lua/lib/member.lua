-- Builds and parses sorted-set members: a fixed-width prefix that breaks ties, then the player's encoded id.
local shard = require("shard")
local records = require("record")

local members = {}
local rules, sub = shard.rules, string.sub

function members.build_member(encoded_id, record)
  local tiebreak, timestamp_us = records.decode_tail(record)
  local ties = rules.ties
  if ties == "shared" then
    return tiebreak .. encoded_id
  elseif ties == "random" then
    return tiebreak .. sub(redis.sha1hex(encoded_id), 33) .. encoded_id
  elseif ties == "last" then
    timestamp_us = -timestamp_us
  end
  local low_bits = timestamp_us % 2 ^ 32
  return struct.pack(">c0I3Ic0", tiebreak, (timestamp_us - low_bits) / 2 ^ 32 + 2 ^ 23, low_bits, encoded_id)
end

function members.get_encoded_id(member)
  return sub(member, rules.tie_prefix_bytes + 1)
end

-- Returns the part of `member` that determines its rank.
function members.get_ranked_part(member)
  return rules.ties == "shared" and sub(member, 1, rules.tie_prefix_bytes) or member
end

-- Returns 52 bits of the id's SHA-1. The high bits select the bucket, and the low bits whether it is sampled.
function members.hash_id(encoded_id)
  return tonumber(sub(redis.sha1hex(encoded_id), 1, 13), 16)
end

return members
