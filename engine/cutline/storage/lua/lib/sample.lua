-- A generation's neighbour sample: the players whose hash is a multiple of its stride.
local shard = require("shard")
local members = require("member")

local sample = {}

function sample.add_member(prefix, generation, sort_value, member)
  generation.sample_size = generation.sample_size + redis.call("ZADD", prefix .. "sample", sort_value, member)
  shard.work = shard.work + 3
end

function sample.remove_member(prefix, generation, member)
  generation.sample_size = generation.sample_size - redis.call("ZREM", prefix .. "sample", member)
  shard.work = shard.work + 3
end

function sample.double_stride(prefix, generation)
  generation.stride = generation.stride * 2
  for _, member in ipairs(redis.call("ZRANGE", prefix .. "sample", 0, -1)) do
    if members.hash_id(members.get_encoded_id(member)) % generation.stride ~= 0 then
      sample.remove_member(prefix, generation, member)
    end
  end
end

return sample
